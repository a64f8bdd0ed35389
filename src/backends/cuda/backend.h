#pragma once

#include <memory>

#include "backends/cuda/device/gpu.h"
#include "backends/gpu/backend.h"

namespace roost::cuda {

std::shared_ptr<Backend> make_backend(Gpu& gpu, const gpu::BackendOptions& options);

/// Plans and compiles for a GPU that need not be here. Its executables cannot be bound.
std::shared_ptr<Backend> make_offline_backend(const GpuModel& model,
                                              const gpu::BackendOptions& options);

}  // namespace roost::cuda
