#pragma once

#include <span>
#include <vector>

#include "backends/cpu/stage.h"

namespace roost::cpu {

/// The seconds of each step. Those of one stage share its time, in proportion to what they take
/// apart.
std::vector<double> time_stages(std::span<const Stage> stages, const RunContext& context);

}  // namespace roost::cpu
