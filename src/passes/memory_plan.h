#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/schedule.h"

namespace roost {

/// Where the temporary slots lie in one arena, at given dims.
struct MemoryPlan {
  /// For each slot; 0 for those that are not temporary.
  std::vector<std::int64_t> offsets;
  std::int64_t arena_bytes = 0;
  /// The most that is live at once, which no packing can beat.
  std::int64_t peak_bytes = 0;
};

MemoryPlan plan_memory(const Schedule& schedule, std::span<const std::int64_t> symbols);

}  // namespace roost
