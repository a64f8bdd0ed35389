#pragma once

#include "backends/cuda/backend.h"

namespace roost::cuda {

struct Platform {
  /// Null to compile only.
  Gpu* gpu = nullptr;
  Target target;
  BackendOptions options;
};

/// Compiles kernels that serve every shape the guards allow, so that a new shape never waits.
/// Shapes that recur get kernels of their own in the background, and warm_up also tunes those.
std::unique_ptr<Executable> make_executable(const Schedule& schedule, Guards& guards,
                                            const Platform& platform);

}  // namespace roost::cuda
