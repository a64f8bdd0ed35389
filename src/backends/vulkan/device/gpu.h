#pragma once

#include <memory>

#include "backends/gpu/kernel_store.h"
#include "backends/vulkan/compiler/pipelines.h"
#include "backends/vulkan/device/timeline_queue.h"

namespace roost::vulkan {

/// One Vulkan device. All of its queues are one, so runs follow each other in the order in which
/// they were submitted.
class Gpu final : public DeviceState {
 public:
  Gpu(std::string name, Adapter adapter);

  const Adapter& adapter() const { return adapter_; }
  const Target& target() const { return adapter_.target; }
  VkDevice device() const { return device_; }
  Timeline& timeline() { return timeline_; }
  Pipelines& pipelines() { return pipelines_; }
  /// Where tensors lie: mapped if memory is unified.
  Heap& tensors() { return is_unified() ? mapped_ : local_; }
  /// Where status words lie.
  Heap& mapped() { return mapped_; }
  /// Memory that is quick for shaders, and that the host never touches.
  Heap& local() { return local_; }
  gpu::KernelStore& kernels() { return kernels_; }

  Queue& queue() override { return *queue_; }
  std::shared_ptr<Queue> make_queue() override { return queue_; }
  std::shared_ptr<Queue> queue_for(Stream stream) override;
  Queue& upload_queue() override;
  void wait_until_idle() override { timeline_.wait(timeline_.end()); }
  void check_reachable(std::span<const std::byte> memory) override;

 private:
  std::byte* acquire(std::size_t bytes) override { return tensors().acquire(bytes); }
  void release(std::byte* data) override { tensors().release(data); }
  Fault* allocate_shared_words(std::size_t count) override;

  Adapter adapter_;
  VkDevice device_;
  Heap local_;
  Heap mapped_;
  Timeline timeline_;
  Pipelines pipelines_;
  gpu::KernelStore kernels_;
  std::shared_ptr<Queue> queue_;
};

}  // namespace roost::vulkan
