#include "backends/vulkan/device/gpu.h"

#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

std::size_t total_memory(const Adapter& adapter) {
  const std::uint32_t type = adapter.memory_type(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT).value_or(0);
  return adapter.memory.memoryHeaps[adapter.memory.memoryTypes[type].heapIndex].size;
}

}  // namespace

Gpu::Gpu(std::string name, Adapter adapter)
    : DeviceState({.name = std::move(name),
                   .is_unified = adapter.unified,
                   .total_memory = vulkan::total_memory(adapter)}),
      adapter_(std::move(adapter)),
      device_(create_device(adapter_)),
      local_(adapter_, device_, Heap::Kind::device),
      mapped_(adapter_, device_, Heap::Kind::mapped),
      timeline_(adapter_, device_),
      pipelines_(adapter_, device_),
      queue_(std::make_shared<TimelineQueue>(
          TimelineQueue::Resources{timeline_, tensors(), mapped_, counters()})) {}

std::shared_ptr<Queue> Gpu::queue_for(Stream stream) {
  if (stream.handle != nullptr && stream.handle != queue_->handle())
    fail("{} cannot work on a CUDA stream", name());
  return queue_;
}

Queue& Gpu::upload_queue() { return is_unified() ? host_device().state().queue() : *queue_; }

void Gpu::check_reachable(std::span<const std::byte> memory) {
  if (!tensors().find(memory.data(), memory.size())) {
    fail("the {} bytes at {} are not memory of {}", memory.size(),
         static_cast<const void*>(memory.data()), name());
  }
}

Fault* Gpu::allocate_shared_words(std::size_t count) {
  std::byte* words = mapped_.acquire(count * sizeof(Fault));
  if (words == nullptr) fail("out of memory on {}: there is no room for status words", name());
  return reinterpret_cast<Fault*>(words);
}

}  // namespace roost::vulkan
