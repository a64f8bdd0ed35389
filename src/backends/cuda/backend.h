#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/device/gpu.h"
#include "graph/backend.h"

namespace roost::cuda {

struct BackendOptions {
  /// Lets float32 products run on the tensor cores, with 10 bits of mantissa.
  bool tf32 = false;
  /// See ProgramOptions::is_model.
  bool is_model = false;
  /// See Diagnostics::kernel_choice.
  std::optional<int> kernel_choice;
};

std::shared_ptr<Backend> make_backend(Gpu& gpu, const BackendOptions& options);

/// Plans and compiles for a GPU that need not be here. Its executables cannot be bound.
std::shared_ptr<Backend> make_offline_backend(const Target& target, const BackendOptions& options);

}  // namespace roost::cuda
