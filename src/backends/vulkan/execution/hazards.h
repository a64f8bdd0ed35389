#pragma once

#include <vector>

#include "backends/gpu/platform.h"

namespace roost::vulkan {

/// For each kernel, whether it must wait for those before it. Kernels between two such waits touch
/// no memory that one of them writes. The answer holds wherever the arena lies, and at every step
/// of decoding.
std::vector<bool> find_barriers(const gpu::BoundKernels& bound, const Launch& launch);

}  // namespace roost::vulkan
