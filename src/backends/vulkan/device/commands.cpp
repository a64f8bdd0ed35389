#include "backends/vulkan/device/commands.h"

#include <algorithm>

namespace roost::vulkan {
namespace {

struct Scope {
  VkPipelineStageFlags stages;
  VkAccessFlags accesses;
};

void barrier(VkCommandBuffer commands, const Scope& before, const Scope& after) {
  const VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, before.accesses,
                                  after.accesses};
  vk().vkCmdPipelineBarrier(commands, before.stages, after.stages, 0, 1, &memory, 0, nullptr, 0,
                            nullptr);
}

}  // namespace

CommandPool::CommandPool(const Adapter& adapter, VkDevice device) : device_(device), pool_(device) {
  const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                        .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                        .queueFamilyIndex = adapter.queue_family};
  pool_.create(vk().vkCreateCommandPool, info);
}

VkCommandBuffer CommandPool::allocate() {
  const VkCommandBufferAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = pool_.get(),
                                            .commandBufferCount = 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  vk().vkAllocateCommandBuffers.checked(device_, &info, &commands);
  return commands;
}

void begin_commands(VkCommandBuffer commands, VkCommandBufferUsageFlags usage) {
  const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                         .flags = usage};
  vk().vkBeginCommandBuffer.checked(commands, &info);
}

void write_inline(VkCommandBuffer commands, const Location& to, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size(); done += kLargestInlineWrite) {
    vk().vkCmdUpdateBuffer(commands, to.buffer, to.offset + done,
                           std::min(bytes.size() - done, kLargestInlineWrite), &bytes[done]);
  }
}

void order_shaders(VkCommandBuffer commands) {
  barrier(commands, {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_WRITE_BIT},
          {VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
           VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT});
}

void order_everything(VkCommandBuffer commands) {
  constexpr VkFlags kStages = VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT |
                              VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  constexpr VkFlags kReads = VK_ACCESS_INDIRECT_COMMAND_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT |
                             VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT |
                             VK_ACCESS_HOST_READ_BIT;
  barrier(commands, {kStages, kWrites}, {kStages | VK_PIPELINE_STAGE_HOST_BIT, kWrites | kReads});
}

}  // namespace roost::vulkan
