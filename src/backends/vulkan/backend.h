#pragma once

#include <memory>
#include <optional>

#include "graph/backend.h"
#include "tensor/device_state.h"

namespace roost::vulkan {

struct BackendOptions {
  /// Runs the steps that the device cannot compute.
  std::shared_ptr<Backend> host;
  /// See ProgramOptions::is_model.
  bool is_model = false;
  /// See Diagnostics::kernel_choice.
  std::optional<int> kernel_choice;
};

/// The device comes from open_device.
std::shared_ptr<Backend> make_backend(DeviceState& device, const BackendOptions& options);

}  // namespace roost::vulkan
