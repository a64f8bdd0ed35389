// The Vulkan loader, opened on first use, and this process's one instance.
#pragma once

#include <string_view>
#include <vector>

#include "backends/vulkan/device/entry.h"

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
  X(vkDestroyPipeline) X(vkDestroyQueryPool) X(vkDestroyShaderModule) X(vkEndCommandBuffer) \
  X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices) X(vkFreeMemory) \
  X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties) \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetPipelineCacheData) X(vkGetQueryPoolResults) \
  X(vkGetSemaphoreCounterValue) X(vkMapMemory) X(vkQueueSubmit) X(vkQueueWaitIdle) \
  X(vkUpdateDescriptorSets) X(vkWaitSemaphores)
// clang-format on

/// A function that is not in that list, by its name. Raises an Error if the loader lacks it.
#define ROOST_VULKAN_ENTRY(loader, name) (loader).require<PFN_##name>(#name)

namespace roost::vulkan {

struct Loader {
  VkInstance instance = VK_NULL_HANDLE;
  Entry<PFN_vkGetInstanceProcAddr> vkGetInstanceProcAddr;
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared.
#define ROOST_DECLARE(name) Entry<PFN_##name> name;
  ROOST_VULKAN_FUNCTIONS(ROOST_DECLARE)
#undef ROOST_DECLARE

  template <class Function>
  Entry<Function> require(const char* name) const {
    return {reinterpret_cast<Function>(address_of(name)), name};
  }
  PFN_vkVoidFunction address_of(const char* name) const;
};

/// Raises an Error with the cause if Vulkan cannot be had.
const Loader& vk();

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
