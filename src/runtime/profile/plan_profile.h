#pragma once

#include "roost/profile.h"
#include "runtime/plan.h"

namespace roost {

/// A plan with a feed that it serves.
struct FedPlan {
  std::shared_ptr<const Plan> plan;
  const Device& device;
  const ProgramOptions& options;
  const std::vector<ProgramInput>& inputs;
  std::span<const Tensor> feed;
};

std::vector<Profile::Transfer> transfers_for(const FedPlan& fed);

/// A profile with one segment. `seconds` holds the time of each step, or is empty.
Profile profile_of(const FedPlan& fed, std::span<const double> seconds);

}  // namespace roost
