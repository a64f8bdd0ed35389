// Small steps in recording commands.
#pragma once

#include "backends/vulkan/device/adapter.h"
#include "backends/vulkan/device/owned.h"

namespace roost::vulkan {

/// Owns command buffers. One thread uses it, and them, at a time.
class CommandPool {
 public:
  CommandPool(const Adapter& adapter, VkDevice device);
  VkCommandBuffer allocate();

 private:
  VkDevice device_;
  Owned<VkCommandPool, &Loader::vkDestroyCommandPool> pool_;
};

void begin_commands(VkCommandBuffer commands, VkCommandBufferUsageFlags usage);

/// Later shaders wait for earlier ones, and see what they wrote.
void order_shaders(VkCommandBuffer commands);
/// The same among shaders, copies and the host. All work ends with this, so none starts with it.
void order_everything(VkCommandBuffer commands);

}  // namespace roost::vulkan
