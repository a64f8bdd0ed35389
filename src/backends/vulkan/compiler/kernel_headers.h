#pragma once

#include <vector>

#include "backends/gpu/kernel_header.h"

namespace roost::vulkan {

/// The files of shaders/, embedded by the build.
const std::vector<gpu::KernelHeader>& kernel_headers();

}  // namespace roost::vulkan
