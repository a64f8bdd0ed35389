#pragma once

#include "backends/gpu/backend.h"
#include "backends/gpu/platform.h"

namespace roost::gpu {

/// The kernels that one Session may use.
struct KernelTable {
  std::shared_ptr<const Platform> platform;
  BackendOptions options;
  Target target;
  /// By Step::family.
  std::vector<const Family*> families;
};

/// Compiles kernels that serve every shape the guards allow, so that a new shape never waits.
/// Shapes that recur get kernels of their own in the background, and warm_up also tunes those.
std::unique_ptr<Executable> make_executable(const Schedule& schedule, Guards& guards,
                                            const KernelTable& table);

}  // namespace roost::gpu
