// The validation layers, which tests turn on through devices.h.
#pragma once

#include <vector>

#include "backends/vulkan/device/loader.h"

namespace roost::vulkan {

/// None unless they were requested and are installed.
std::vector<const char*> validation_layers(const Loader& loader);

/// Keeps what they say about the loader's instance.
void listen_to_layers(const Loader& loader);

}  // namespace roost::vulkan
