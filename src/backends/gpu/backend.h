#pragma once

#include <memory>
#include <optional>

#include "graph/backend.h"

namespace roost::gpu {

class Platform;

struct BackendOptions {
  /// Runs the steps that the device cannot compute.
  std::shared_ptr<Backend> host;
  /// Lets float32 GEMMs run on the tensor cores, with 10 bits of mantissa.
  bool tf32 = false;
  /// See ProgramOptions and Diagnostics.
  bool is_model = false;
  bool deterministic = false;
  std::optional<int> kernel_choice;
};

/// Gives each node to the first family of kernels that matches it on the platform's target.
std::shared_ptr<Backend> make_backend(std::shared_ptr<const Platform> platform,
                                      const BackendOptions& options);

}  // namespace roost::gpu
