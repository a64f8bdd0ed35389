#pragma once

#include <vector>

#include "graph/guards.h"
#include "graph/schedule.h"

namespace roost {

/// Has the steps that make the parts of a Concat write into its result, where their other readers
/// then find them. A Concat with nothing left to copy goes. `movable` says for each slot whether
/// the kernel that writes it follows strides, and its readers may.
void concat_in_place(Schedule& schedule, const std::vector<bool>& movable, Guards& guards);

}  // namespace roost
