#pragma once

#include <span>
#include <vector>

#include "backends/vulkan/codegen/shader.h"
#include "backends/vulkan/device/gpu.h"
#include "graph/backend.h"

namespace roost::vulkan {

/// The arguments of shaders that run together, in a table in device memory. Recorded commands know
/// only places in it, so they stay good while addresses move and dims drift.
class Arguments {
 public:
  struct Entry {
    /// In the table's binding.
    std::uint32_t offset = 0;
    VkDispatchIndirectCommand grid = {};
    /// In the table's buffer, if the grid drifts.
    std::optional<VkDeviceSize> grid_offset;
  };

  struct Setting {
    Gpu& gpu;
    /// For each slot, a constant's address, and else 0.
    const std::vector<VkDeviceAddress>& weights;
    const std::vector<int>& drifting;
  };

  /// The shaders must outlive this.
  Arguments(const Setting& setting, std::span<const Shader* const> shaders,
            std::span<const std::int64_t> symbols);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;
  /// No work may still read the table.
  ~Arguments();

  const Entry& entry(std::size_t shader) const { return entries_[shader]; }
  /// What a descriptor needs, to which each entry's offset is added.
  VkDescriptorBufferInfo binding() const { return {table_.buffer, table_.offset, widest_}; }

  void drift(std::span<const std::int64_t> symbols);
  /// Takes the addresses of this launch, and queues a write of all that has changed.
  void update(const Launch& launch);

 private:
  struct Moving {
    int slot = 0;
    const void* known = nullptr;
    std::vector<std::size_t> words;
  };
  struct Drifting {
    const Dim* dim;
    std::size_t word;
    bool is_grid = false;
  };

  void add(const Setting& setting, const Shader& shader, std::span<const std::int64_t> symbols);
  VkDispatchIndirectCommand grid_for(std::int64_t blocks) const;
  void set(std::size_t word, std::uint64_t value);

  Gpu& gpu_;
  std::vector<Entry> entries_;
  std::vector<Moving> moving_;
  std::vector<Drifting> drifting_;
  std::vector<std::uint64_t> words_;
  /// The words that the device has not seen.
  std::size_t first_changed_ = 0;
  std::size_t changed_end_ = 0;
  VkDeviceSize widest_ = 16;
  std::byte* memory_ = nullptr;
  Location table_;
};

}  // namespace roost::vulkan
