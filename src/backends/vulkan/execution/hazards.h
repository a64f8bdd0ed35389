#pragma once

#include <span>
#include <vector>

#include "graph/schedule.h"

namespace roost::vulkan {

/// Where a run's slots lie.
struct SlotMap {
  const std::vector<Slot>& slots;
  std::span<std::byte* const> addresses;
  std::span<const std::int64_t> symbols;
  const std::vector<int>& drifting;
};

/// For each step, whether it must wait for those before it. Steps between two such waits touch no
/// memory that one of them writes. The answer holds wherever the arena lies, and as symbols drift.
std::vector<bool> find_barriers(std::span<const Step> steps, const SlotMap& map);

}  // namespace roost::vulkan
