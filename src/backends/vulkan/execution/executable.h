#pragma once

#include "backends/vulkan/backend.h"
#include "backends/vulkan/device/gpu.h"

namespace roost::vulkan {

/// Compiles shaders that serve every shape the guards allow, so that a new shape never waits.
/// Shapes that recur get shaders of their own in the background, and warm_up also tunes those.
std::unique_ptr<Executable> make_executable(const Schedule& schedule, Guards& guards, Gpu& gpu,
                                            const BackendOptions& options);

}  // namespace roost::vulkan
