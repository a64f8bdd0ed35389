#pragma once

#include <string>

#include "backends/gpu/kernel.h"
#include "backends/vulkan/device/adapter.h"
#include "backends/vulkan/device/owned.h"

namespace roost::vulkan {

struct Pipeline final : gpu::Binary {
  explicit Pipeline(VkDevice device) : handle(device) {}

  Owned<VkPipeline, &Loader::vkDestroyPipeline> handle;
};

/// Makes a device's pipelines. Each takes its arguments in one uniform block, whose offset is
/// dynamic. Thread-safe.
class Pipelines {
 public:
  Pipelines(const Adapter& adapter, VkDevice device);

  VkDescriptorSetLayout set_layout() const { return set_layout_; }
  VkPipelineLayout layout() const { return layout_; }

  /// From the disk cache, where `key` names it, or else compiled.
  gpu::BinaryPtr create(const std::string& key, const std::string& source) const;

 private:
  const Adapter& adapter_;
  VkDevice device_;
  VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
};

}  // namespace roost::vulkan
