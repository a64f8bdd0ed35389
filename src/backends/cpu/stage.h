#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

using SharedKernel = std::shared_ptr<const Kernel>;

/// One step, or a few that run together.
struct Stage {
  SharedKernel kernel;
  /// The kernel that would run each of its steps alone.
  std::vector<SharedKernel> steps;
};

}  // namespace roost::cpu
