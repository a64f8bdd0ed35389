#pragma once

#include "backends/vulkan/execution/arguments.h"

namespace roost::vulkan {

/// Shaders, which must outlive it, in a command buffer that is recorded once and replayed.
class Recording final : public gpu::Replay {
 public:
  Recording(Gpu& gpu, const gpu::BoundKernels& bound, const Launch& launch);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  /// Waits for its last run.
  ~Recording() override;

  void advance(std::span<const std::int64_t> symbols) override { arguments_.advance(symbols); }
  void run(const Launch& launch) override;
  /// Runs the shaders one by one, a few times, and gives the least seconds that each took.
  std::vector<double> time(const Launch& launch) override;

 private:
  void make_descriptor();
  void dispatch(VkCommandBuffer commands, std::size_t shader) const;
  void submit(VkCommandBuffer commands, const Launch& launch);

  Gpu& gpu_;
  std::span<const gpu::LoadedKernel> shaders_;
  Arguments arguments_;
  Owned<VkDescriptorPool, &Loader::vkDestroyDescriptorPool> descriptors_;
  VkDescriptorSet set_ = VK_NULL_HANDLE;
  CommandPool pool_;
  VkCommandBuffer commands_;
  Timeline::Point last_run_ = 0;
};

}  // namespace roost::vulkan
