#pragma once

#include "backends/vulkan/execution/arguments.h"
#include "backends/vulkan/execution/shader_set.h"

namespace roost::vulkan {

/// Shaders, which must outlive it, in a command buffer that is recorded once and replayed.
class Recording {
 public:
  /// `barriers` says which shaders wait for those before them.
  Recording(const Arguments::Setting& setting, std::span<const LoadedShader> shaders,
            const std::vector<bool>& barriers, std::span<const std::int64_t> symbols);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  /// Waits for its last run.
  ~Recording();

  void drift(std::span<const std::int64_t> symbols) { arguments_.drift(symbols); }
  void run(const Launch& launch);
  /// Runs the shaders one by one, a few times, and gives the least seconds that each took. The
  /// device must have timestamps.
  std::vector<double> time(const Launch& launch);

 private:
  void make_descriptor();
  void dispatch(VkCommandBuffer commands, std::size_t shader) const;
  void submit(VkCommandBuffer commands, const Launch& launch);

  Gpu& gpu_;
  std::span<const LoadedShader> shaders_;
  Arguments arguments_;
  Owned<VkDescriptorPool, &Loader::vkDestroyDescriptorPool> descriptors_;
  VkDescriptorSet set_ = VK_NULL_HANDLE;
  CommandPool pool_;
  VkCommandBuffer commands_;
  Timeline::Point last_run_ = 0;
};

}  // namespace roost::vulkan
