#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/vulkan/device/adapter.h"

namespace roost::vulkan {

struct CompileJob {
  /// Counts the shaders that were not loaded yet.
  std::atomic<std::int64_t>& counter;
  /// 0 takes every core.
  int threads = 0;
  /// When this turns true, the job ends early with an Error.
  const std::atomic<bool>* cancelled = nullptr;
};

/// A device's compiled shaders. Each takes its arguments in one uniform block, whose offset is
/// dynamic. They stay until the process ends, as work in flight may refer to them. Thread-safe.
class Pipelines {
 public:
  Pipelines(const Adapter& adapter, VkDevice device);

  VkDescriptorSetLayout set_layout() const { return set_layout_; }
  VkPipelineLayout layout() const { return layout_; }

  /// Already loaded, else from the disk cache, else compiled in parallel.
  std::vector<VkPipeline> load(std::span<const std::string* const> sources, const CompileJob& job);

 private:
  VkPipeline find(const std::string& key);
  VkPipeline create(const std::string& key, const std::string& source) const;

  const Adapter& adapter_;
  VkDevice device_;
  VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::unordered_map<std::string, VkPipeline> loaded_;
};

}  // namespace roost::vulkan
