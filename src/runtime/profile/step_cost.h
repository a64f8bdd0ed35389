#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/schedule.h"

namespace roost {

/// The work that a step stands for, whichever kernel does it.
struct StepCost {
  /// Read and written, with each element counted once.
  std::int64_t bytes = 0;
  std::int64_t operations = 0;
  /// The type that it multiplies in, if it is a GEMM or a convolution.
  std::optional<DType> gemm_type;
};

/// Of all its trips.
StepCost cost_of(int step, const Schedule& schedule, std::span<const std::int64_t> symbols);

}  // namespace roost
