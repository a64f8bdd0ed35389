// Cooperative matrices have two extensions. The KHR one needs newer headers and a newer glslang
// than some systems have, so it is used only if Roost was built with those.
#pragma once

#include <optional>
#include <vector>

#include "backends/vulkan/device/adapter.h"

namespace roost::vulkan {

/// The extension with which this device sums products of 16 x 16 float16 tiles in float32.
Matrices find_matrices(VkPhysicalDevice device,
                       const std::vector<VkExtensionProperties>& extensions);

/// What to enable. The feature structs of both extensions have the same fields.
struct MatrixExtension {
  const char* name;
  VkPhysicalDeviceCooperativeMatrixFeaturesNV features;
};
std::optional<MatrixExtension> extension_for(Matrices matrices);

}  // namespace roost::vulkan
