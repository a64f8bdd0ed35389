#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/target.h"
#include "backends/vulkan/device/loader.h"

namespace roost::vulkan {

using gpu::kUsualThreads;
using gpu::Matrices;
using gpu::Target;

/// Every device that Roost opens has this much, so shaders may count on it.
constexpr int kLeastSharedBytes = 32 * 1024;

/// A physical device, and all that was learnt by asking it.
struct Adapter {
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  VkPhysicalDeviceProperties properties = {};
  VkPhysicalDeviceMemoryProperties memory = {};
  Target target;
  /// What Roost needs and it lacks; empty if it can be used.
  std::string lacks;

  std::uint32_t queue_family = 0;
  /// 0 if the queue has no timestamps.
  std::uint32_t timestamp_bits = 0;
  std::size_t largest_allocation = 0;
  /// The most pipelines that are kept when no plan needs them.
  std::size_t idle_pipelines = 1024;
  /// Whether the device's memory is the host's, and is cached as the host's is.
  bool unified = false;
  /// Whether each pipeline must ask for Target::warp.
  bool pins_subgroup = false;
  /// To be enabled.
  std::vector<const char*> extensions;

  bool is_software() const { return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU; }
  /// Gives the target the matrix instruction of this extension.
  void use_matrices(Matrices matrices);
  /// The first of the `allowed` types that has these properties.
  std::optional<std::uint32_t> memory_type(VkMemoryPropertyFlags wanted,
                                           std::uint32_t allowed = ~0U) const;
};

/// Those that can be used come first: discrete cards, then integrated ones, then software.
std::vector<Adapter> find_adapters();

/// A logical device with one queue, and with the features that the adapter's target promises.
VkDevice create_device(const Adapter& adapter);

}  // namespace roost::vulkan
