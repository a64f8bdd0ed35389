#pragma once

#include <string>

#include "runtime/plan.h"

namespace roost {

/// What a run of the plan does with this feed, for people to read.
std::string explain(const Plan& plan, const Device& device, const std::vector<ProgramInput>& inputs,
                    std::span<const Tensor> feed);

}  // namespace roost
