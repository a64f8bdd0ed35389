// A bottleneck's wide images take longer to write to memory and read back than to compute. So each
// task takes a band of lines through all of its steps, and keeps those images in its own cache.
#pragma once

#include <memory>
#include <span>

#include "backends/cpu/bottlenecks.h"
#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

/// A bottleneck whose steps have their kernels. The steps outlive what is made from it.
struct BoundBottleneck {
  Bottleneck bottleneck;
  /// Of its steps alone.
  std::span<const Step> steps;
  std::span<const std::shared_ptr<const Kernel>> kernels;
  /// Of the whole schedule: the bytes of each slot that is not a constant, and else 0.
  std::span<const Dim> slot_bytes;
  Symbols symbols;
  int threads = 1;
};

/// One kernel that gives results that are bitwise identical to these, or null if it would be no
/// faster.
KernelPtr bind_bands(const BoundBottleneck& bound);

}  // namespace roost::cpu
