#pragma once

#include <span>
#include <vector>

#include "backends/gpu/platform.h"
#include "backends/vulkan/device/gpu.h"

namespace roost::vulkan {

/// The arguments of shaders that run together, in a table in device memory. Recorded commands know
/// only places in it, so they stay good while addresses and dims change.
class Arguments {
 public:
  struct Entry {
    /// In the table's binding.
    std::uint32_t offset = 0;
    VkDispatchIndirectCommand grid = {};
    /// In the table's buffer, if the grid changes while decoding.
    std::optional<VkDeviceSize> grid_offset;
  };

  /// The kernels must outlive this.
  Arguments(Gpu& gpu, const gpu::BoundKernels& bound);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  /// No work may still read the table.
  ~Arguments();

  const Entry& entry(std::size_t shader) const { return entries_[shader]; }
  /// What a descriptor needs, to which each entry's offset is added.
  VkDescriptorBufferInfo binding() const { return {table_.buffer, table_.offset, widest_}; }

  void advance(std::span<const std::int64_t> symbols);
  /// Takes the addresses of this launch, and queues a write of all that has changed.
  void update(const Launch& launch);

 private:
  struct Moving {
    int slot = 0;
    const void* known = nullptr;
    std::vector<std::size_t> words;
  };
  struct Changing {
    const Dim* dim;
    std::size_t word;
    bool is_grid = false;
  };

  void add(const gpu::BoundKernels& bound, const gpu::Kernel& shader);
  VkDispatchIndirectCommand grid_for(std::int64_t blocks) const;
  void set(std::size_t word, std::uint64_t value);

  Gpu& gpu_;
  std::vector<Entry> entries_;
  std::vector<Moving> moving_;
  std::vector<Changing> changing_;
  std::vector<std::uint64_t> words_;
  /// The words that the device has not seen.
  std::size_t first_changed_ = 0;
  std::size_t changed_end_ = 0;
  VkDeviceSize widest_ = 16;
  std::byte* memory_ = nullptr;
  Location table_;
};

}  // namespace roost::vulkan
