#pragma once

#include <memory>

#include "backends/gpu/backend.h"
#include "tensor/device_state.h"

namespace roost::vulkan {

/// The device comes from open_device.
std::shared_ptr<Backend> make_backend(DeviceState& device, const gpu::BackendOptions& options);

}  // namespace roost::vulkan
