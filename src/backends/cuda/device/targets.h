// The generations of NVIDIA's GPUs. Nothing else knows what an architecture number means.
#pragma once

#include <string_view>

#include "backends/gpu/target.h"

namespace roost::cuda {

/// A GPU, and what its kernels are compiled for.
struct GpuModel {
  /// 80 for sm_80, as NVRTC lists them.
  int architecture = 0;
  gpu::Target target;
};

/// What the driver says of a GPU.
struct GpuLimits {
  int architecture = 0;
  int cores = 0;
  int shared_bytes = 0;
  std::int64_t cache_bytes = 0;
};

/// One that is newer than any known has the instructions that every recent one has.
GpuModel model_of(const GpuLimits& limits);

/// The most common GPU of "sm_86", say. Raises an Error for an unknown name.
GpuModel model_named(std::string_view name);

/// `real`, with only the instructions and the shared memory of `lesser`.
GpuModel held_to(GpuModel real, const GpuModel& lesser);

}  // namespace roost::cuda
