#include "runtime/folding_budget.h"

#include "runtime/profile/step_cost.h"
#include "tensor/fail.h"

namespace roost {
namespace {

struct Bound {
  const char* unit;
  double base;
  double per_byte_read;
};

/// Unpacking 2-bit weights to float32 makes 16 bytes of each, perhaps several times over.
constexpr Bound kMemory{"bytes", 0x1p30, 64};
/// Merging a low-rank update into a weight takes thousands of operations for each byte.
constexpr Bound kWork{"operations", 0x1p35, 0x1p13};

double elements_in(const Dims& shape, std::span<const std::int64_t> symbols) {
  double count = 1;
  for (const Dim& dim : shape) count *= static_cast<double>(dim.evaluate(symbols));
  return count;
}

}  // namespace

void FoldingBudget::spend(const Schedule& schedule, std::span<const std::int64_t> symbols) {
  const auto bytes_in = [&](const Slot& slot) {
    return elements_in(slot.shape, symbols) * static_cast<double>(size_of(slot.dtype));
  };
  for (const Slot& slot : schedule.slots) {
    if (slot.kind == Slot::Kind::constant || slot.kind == Slot::Kind::input) {
      bytes_read_ += bytes_in(slot);
    }
  }
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    const auto check = [&](double spent, const Bound& bound) {
      const double most = bound.base + bound.per_byte_read * bytes_read_;
      if (spent <= most) return;
      fail("{}the model's constants take {:.0f} {} to compute; the limit is {:.0f}",
           step.origins.empty() ? "" : fmt::format("node \"{}\": ", step.origins.back()), spent,
           bound.unit, most);
    };
    check(bytes_made_ += bytes_in(schedule.slots[step.output]), kMemory);
    check(operations_ += static_cast<double>(cost_of(index, schedule, symbols).operations), kWork);
  }
}

}  // namespace roost
