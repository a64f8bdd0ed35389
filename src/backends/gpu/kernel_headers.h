#pragma once

#include <span>

namespace roost::gpu {

/// A file that generated kernels may include.
struct KernelHeader {
  const char* name;
  const char* text;
};

/// Those of cuda/kernels/ and vulkan/shaders/, embedded by the build.
std::span<const KernelHeader> kernel_headers();

}  // namespace roost::gpu
