#pragma once

#include <vector>

#include "passes/slot_table.h"

namespace roost {

/// The stored values of one loop that lay_out_loops has restated.
struct LoopNodes {
  Values body;
  Values results;
};

/// Makes the slots move that the body scans, carries or gives, and adds any spare ones.
std::vector<StepLoop::Moving> moving_slots(const LoopNodes& loop, SlotTable& table,
                                           std::vector<Slot>& slots);

}  // namespace roost
