#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "graph/schedule.h"

namespace roost {

/// A StepLoop, which outlives it, at known dims.
class BoundLoop {
 public:
  BoundLoop(const StepLoop& loop, std::span<const std::int64_t> symbols);

  const StepLoop& loop() const { return *loop_; }
  std::int64_t trips() const { return trips_; }
  /// Where the moving slot at this position in StepLoop::moving lies in a trip.
  std::byte* address(std::size_t moving, std::int64_t trip,
                     std::span<std::byte* const> slots) const;
  /// Sets the addresses of all its moving slots.
  void move_to(std::int64_t trip, std::span<std::byte*> slots) const;

 private:
  struct Walk {
    std::int64_t offset = 0;
    std::int64_t step = 0;
  };

  const StepLoop* loop_;
  std::int64_t trips_;
  std::vector<Walk> walks_;
};

}  // namespace roost
