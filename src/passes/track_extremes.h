#pragma once

#include <set>

#include "graph/schedule.h"

namespace roost {

/// The least and the greatest element of a whole tensor, which dynamic quantization needs, are left
/// to the kernel that makes it, or else found in one pass. The few numbers that follow from them
/// are then computed where they are read. `trackable` has the slots whose writers absorb extremes.
void track_extremes(Schedule& schedule, const std::set<int>& trackable, Guards& guards);

}  // namespace roost
