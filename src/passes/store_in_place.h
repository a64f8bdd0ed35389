#pragma once

#include <vector>

#include "graph/guards.h"
#include "graph/schedule.h"

namespace roost {

/// Has the step that makes a part of a Concat, or what a copy only reorders, write where that is
/// to go. Its other readers then find it there, and a step with nothing left to copy goes.
/// `movable` says for each slot whether the kernel that writes it follows strides, and its readers
/// may.
void store_in_place(Schedule& schedule, const std::vector<bool>& movable, Guards& guards);

}  // namespace roost
