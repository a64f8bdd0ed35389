#include "backends/gpu/assumptions.h"

#include <algorithm>
#include <bit>

namespace roost::gpu {
namespace {

// The largest first.
Dims sizes_in(const Schedule& schedule, bool counts_bias = true) {
  Dims sizes;
  const auto add = [&](const Dims& shape) {
    const Dim size = element_count(shape);
    if (std::find(sizes.begin(), sizes.end(), size) == sizes.end()) sizes.push_back(size);
  };
  for (const Slot& slot : schedule.slots) add(slot.shape);
  for (const Step& step : schedule.steps) {
    const bool skips_bias = !counts_bias && std::holds_alternative<Attention>(step.op);
    const Expression* bias = skips_bias ? AttentionOperands(step).bias : nullptr;
    for (const Expression& input : step.inputs) {
      if (&input != bias) add(input.shape);
    }
  }
  std::sort(sizes.begin(), sizes.end(),
            [](const Dim& a, const Dim& b) { return a.hint() > b.hint(); });
  return sizes;
}

}  // namespace

bool needs_wide_indices(const Schedule& schedule, Guards& guards, bool counts_bias) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 30;
  Dims guarded;
  for (const Dim& size : sizes_in(schedule, counts_bias)) {
    if (std::none_of(guarded.begin(), guarded.end(),
                     [&](const Dim& larger) { return (larger - size).always_non_negative(); })) {
      // Wide positions are slower, so smaller feeds get another plan too.
      if (guards.less(kLimit, size)) return true;
      guarded.push_back(size);
    }
  }
  return false;
}

bool is_large(const Schedule& schedule, Guards& guards) {
  constexpr std::int64_t kLarge = 1 << 18;
  const Dims sizes = sizes_in(schedule);
  return !sizes.empty() && guards.less_equal(kLarge, sizes.front());
}

Dims assume_alignment(Guards& guards) {
  constexpr int kWidestVector = 16;
  Dims symbols;
  for (const std::int64_t hint : Shape(guards.symbol_hints())) {
    const Dim symbol = Dim::symbol(static_cast<int>(symbols.size()), hint);
    const std::int64_t unit = std::int64_t{1}
                              << std::countr_zero<std::uint64_t>(hint | kWidestVector);
    const Dim aligned = floor_div(symbol, unit) * unit;
    guards.equal(symbol, aligned);
    // A later feed that is better aligned deserves a plan of its own.
    if (unit < kWidestVector) guards.equal(symbol, floor_div(symbol, 2 * unit) * (2 * unit));
    symbols.push_back(aligned);
  }
  return symbols;
}

bool depends_on(const Dim& dim, const std::vector<int>& symbols) {
  std::vector<int> used;
  dim.collect_symbols(used);
  return std::find_first_of(used.begin(), used.end(), symbols.begin(), symbols.end()) != used.end();
}

}  // namespace roost::gpu
