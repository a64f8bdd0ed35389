// The Vulkan loader, opened on first use, and this process's one instance.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

// clang-format off
#define ROOST_VULKAN_FUNCTIONS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory) \
  X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline) \
  X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdDispatchIndirect) X(vkCmdPipelineBarrier) \
  X(vkCmdResetQueryPool) X(vkCmdUpdateBuffer) X(vkCmdWriteTimestamp) X(vkCreateBuffer) \
  X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDescriptorPool) \
  X(vkCreateDescriptorSetLayout) X(vkCreateDevice) X(vkCreatePipelineCache) \
  X(vkCreatePipelineLayout) X(vkCreateQueryPool) X(vkCreateSemaphore) X(vkCreateShaderModule) \
  X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDescriptorPool) X(vkDestroyPipelineCache) \
  X(vkDestroyQueryPool) X(vkDestroyShaderModule) X(vkEndCommandBuffer) \
  X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) X(vkFreeMemory) \
  X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties) \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPipelineCacheData) X(vkGetQueryPoolResults) \
  X(vkGetSemaphoreCounterValue) X(vkMapMemory) X(vkQueueSubmit) X(vkUpdateDescriptorSets) \
  X(vkWaitSemaphores)
// clang-format on

/// Calls a function that gives a VkResult, and raises an Error unless it succeeds.
#define ROOST_VULKAN(function, ...) \
  ::roost::vulkan::check(::roost::vulkan::vk().function(__VA_ARGS__), #function)

namespace roost::vulkan {

struct Loader {
  VkInstance instance = VK_NULL_HANDLE;
  PFN_vkGetInstanceProcAddr find = nullptr;
#define ROOST_DECLARE(name) PFN_##name name = nullptr;
  ROOST_VULKAN_FUNCTIONS(ROOST_DECLARE)
#undef ROOST_DECLARE
};

/// Raises an Error with the cause if Vulkan cannot be had.
const Loader& vk();

void check(VkResult result, std::string_view call);

/// The two calls by which Vulkan gives a list. Each item starts as `blank`.
template <class Item, class Call>
std::vector<Item> list_of(const Call& call, Item blank = {}) {
  std::uint32_t count = 0;
  call(&count, nullptr);
  std::vector<Item> items(count, blank);
  call(&count, items.data());
  items.resize(count);
  return items;
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

}  // namespace roost::vulkan
