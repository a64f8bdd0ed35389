#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "backends/vulkan/device/adapter.h"
#include "tensor/memory_pool.h"

namespace roost::vulkan {

/// A byte of memory, by the names that commands and shaders have for it.
struct Location {
  VkBuffer buffer = VK_NULL_HANDLE;
  VkDeviceSize offset = 0;
  VkDeviceAddress address = 0;
};

/// Memory of one kind. Roost knows a byte by its address on the host if the memory is mapped, and
/// else by its address in shaders. Small blocks share slabs, as drivers allow few allocations and
/// make them slowly; large ones do too once those run short. A device's two heaps each keep to half
/// of what it allows. Thread-safe.
class Heap final : public MemorySource {
 public:
  enum class Kind : std::uint8_t { device, mapped };

  Heap(const Adapter& adapter, VkDevice device, Kind kind);
  ~Heap() override;

  std::byte* acquire(std::size_t bytes) override;
  void release(std::byte* data) override;

  /// Nothing unless these bytes lie in the heap.
  std::optional<Location> find(const std::byte* data, std::size_t bytes = 1) const;
  /// For a byte that is known to.
  Location locate(const std::byte* data) const;

 private:
  struct Slab;

  std::unique_ptr<Slab> allocate(std::size_t bytes);
  Slab* slab_of(const std::byte* data) const;

  const Adapter& adapter_;
  VkDevice device_;
  Kind kind_;
  std::uint32_t most_slabs_;
  /// With those that are being made.
  std::atomic<std::uint32_t> slab_count_ = 0;
  mutable std::mutex mutex_;
  /// By their first byte.
  std::map<const std::byte*, std::unique_ptr<Slab>> slabs_;
};

}  // namespace roost::vulkan
