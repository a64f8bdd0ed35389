#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/gpu/loaded_kernels.h"
#include "backends/vulkan/device/adapter.h"
#include "backends/vulkan/device/owned.h"

namespace roost::vulkan {

using Pipeline = Owned<VkPipeline, &Loader::vkDestroyPipeline>;
/// Work in flight must not outlast the last of these.
using PipelinePtr = std::shared_ptr<const Pipeline>;

struct CompileJob {
  /// Counts the shaders that were not loaded yet.
  std::atomic<std::int64_t>& counter;
  /// 0 takes every core.
  int threads = 0;
  /// When this turns true, the job ends early with an Error.
  const std::atomic<bool>* cancelled = nullptr;
};

/// A device's compiled shaders. Each takes its arguments in one uniform block, whose offset is
/// dynamic. Those that no one holds are dropped, but for a few that were used last. Thread-safe.
class Pipelines {
 public:
  Pipelines(const Adapter& adapter, VkDevice device);

  VkDescriptorSetLayout set_layout() const { return set_layout_; }
  VkPipelineLayout layout() const { return layout_; }

  /// Already loaded, else from the disk cache, else compiled in parallel.
  std::vector<PipelinePtr> load(std::span<const std::string* const> sources, const CompileJob& job);

 private:
  PipelinePtr create(const std::string& key, const std::string& source) const;

  const Adapter& adapter_;
  VkDevice device_;
  VkDescriptorSetLayout set_layout_ = VK_NULL_HANDLE;
  VkPipelineLayout layout_ = VK_NULL_HANDLE;
  gpu::LoadedKernels<Pipeline> loaded_;
};

}  // namespace roost::vulkan
