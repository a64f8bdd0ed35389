#pragma once

#include <cstdint>

namespace roost::cuda {

/// Memory in which the blocks of a kernel add up their parts, where they cannot in a cluster. The
/// kernels of a stream follow each other, so one serves them all. It starts with counters, which
/// are zero between kernels.
struct Workspace {
  static constexpr int kCounters = 4096;
  static constexpr std::int64_t kPartBytes = 16 << 20;
};

}  // namespace roost::cuda
