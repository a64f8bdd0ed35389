// All that differs between operating systems.
#pragma once

namespace roost::vulkan {

/// The loader's vkGetInstanceProcAddr. Raises an Error with the cause if there is no loader.
void* open_loader();

/// False if the machine surely has no GPU. Asking Vulkan would start its software drivers.
bool may_have_gpu();

}  // namespace roost::vulkan
