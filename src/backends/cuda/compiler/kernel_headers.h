#pragma once

#include <vector>

#include "backends/gpu/kernel_header.h"

namespace roost::cuda {

using gpu::KernelHeader;

/// The files of kernels/, embedded by the build.
const std::vector<KernelHeader>& kernel_headers();

}  // namespace roost::cuda
