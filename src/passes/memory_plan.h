#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/schedule.h"

namespace roost {

/// A temporary slot, from the first step that writes it to the last that uses it.
struct Lifetime {
  int slot = 0;
  std::int64_t bytes = 0;
  int first = -1;
  int last = -1;
};

/// Where the temporary slots lie in one arena, at given dims.
struct MemoryPlan {
  /// For each slot; 0 for those that are not temporary.
  std::vector<std::int64_t> offsets;
  std::int64_t arena_bytes = 0;
  /// The most that is live at once, which no packing can beat.
  std::int64_t peak_bytes = 0;
  std::vector<Lifetime> lifetimes;
};

MemoryPlan plan_memory(const Schedule& schedule, std::span<const std::int64_t> symbols);

}  // namespace roost
