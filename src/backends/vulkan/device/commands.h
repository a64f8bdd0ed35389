// Small steps in recording commands.
#pragma once

#include <span>

#include "backends/vulkan/device/heap.h"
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

/// The most bytes that one command can carry within it.
constexpr std::size_t kLargestInlineWrite = 64U << 10U;
/// Adds such commands. Sizes and offsets are multiples of 4.
void write_inline(VkCommandBuffer commands, const Location& to, std::span<const std::byte> bytes);

/// Later shaders wait for earlier ones, and see what they wrote.
void order_shaders(VkCommandBuffer commands);
/// The same among shaders, copies and the host. All work ends with this, so none starts with it.
void order_everything(VkCommandBuffer commands);

}  // namespace roost::vulkan
