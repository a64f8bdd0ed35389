#pragma once

#include <vector>

namespace roost::cuda {

struct KernelHeader {
  const char* name;
  const char* text;
};

/// The files of kernels/, embedded by the build.
const std::vector<KernelHeader>& kernel_headers();

}  // namespace roost::cuda
