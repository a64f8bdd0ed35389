#include "graph/bound_loop.h"

namespace roost {

BoundLoop::BoundLoop(const StepLoop& loop, std::span<const std::int64_t> symbols)
    : loop_(&loop), trips_(loop.trips.evaluate(symbols)) {
  for (const StepLoop::Moving& moving : loop.moving) {
    walks_.push_back({moving.offset.evaluate(symbols), moving.step.evaluate(symbols)});
  }
}

std::byte* BoundLoop::address(std::size_t moving, std::int64_t trip,
                              std::span<std::byte* const> slots) const {
  const StepLoop::Moving& own = loop_->moving[moving];
  if (own.initial >= 0 && --trip < 0) return slots[own.initial];
  const bool is_spare = own.spare >= 0 && (trips_ - trip) % 2 == 0;
  return slots[is_spare ? own.spare : own.base] +
         (walks_[moving].offset + trip * walks_[moving].step);
}

void BoundLoop::move_to(std::int64_t trip, std::span<std::byte*> slots) const {
  for (std::size_t index = 0; index < walks_.size(); ++index) {
    slots[loop_->moving[index].slot] = address(index, trip, slots);
  }
}

}  // namespace roost
