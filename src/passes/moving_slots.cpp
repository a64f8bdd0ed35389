#include "passes/moving_slots.h"

#include <algorithm>

namespace roost {

std::vector<StepLoop::Moving> moving_slots(const LoopNodes& loop, SlotTable& table,
                                           std::vector<Slot>& slots) {
  const auto bytes = [](const Dim& elements, Value of) {
    return elements * static_cast<std::int64_t>(size_of(of.dtype()));
  };
  const auto spare_for = [&](Value value) {
    slots.push_back({.dtype = value.dtype(), .shape = value.shape()});
    return static_cast<int>(slots.size()) - 1;
  };
  std::vector<StepLoop::Moving> all;
  for (const Value result : loop.results) {
    const Loop& op = *result.as<Loop>();
    StepLoop::Moving& written = all.emplace_back(
        StepLoop::Moving{.slot = table.of(result.input(op.source)), .base = table.of(result)});
    if (op.stacks) {
      written.step = bytes(result.dim(1), result);
    } else {
      written.spare = spare_for(result);
    }
  }
  for (const Value value : loop.body) {
    if (const auto* scanned = value.as<Scanned>()) {
      all.push_back({table.of(value), table.of(value.input(0)), bytes(scanned->offset, value),
                     bytes(scanned->step, value)});
    } else if (const auto* carried = value.as<Carried>()) {
      const int source = table.of(loop.results.front().input(carried->source));
      if (std::ranges::find(all, source, &StepLoop::Moving::slot) == all.end()) {
        all.push_back({.slot = source, .base = spare_for(value), .spare = spare_for(value)});
      }
      StepLoop::Moving read = *std::ranges::find(all, source, &StepLoop::Moving::slot);
      read.slot = table.of(value);
      read.initial = table.of(value.input(0));
      all.push_back(std::move(read));
    }
  }
  for (const StepLoop::Moving& moving : all) slots[moving.slot].kind = Slot::Kind::moving;
  return all;
}

}  // namespace roost
