#pragma once

namespace roost::gpu {

/// A file that generated kernels may include, embedded by the build.
struct KernelHeader {
  const char* name;
  const char* text;
};

}  // namespace roost::gpu
