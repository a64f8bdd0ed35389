#pragma once

#include <unordered_map>

#include "backends/gpu/kernel.h"
#include "tensor/device_state.h"

namespace roost::gpu {

/// The constants of one plan on the GPU, each in the packings that its kernels read.
class Weights {
 public:
  /// Makes what the kernels read resident, through the device's store.
  void pin(const KernelSet& kernels, const std::vector<Slot>& slots, DeviceState& gpu);

  /// Nothing if the pointer is not one that was pinned.
  std::optional<std::byte*> find(const Pointer& pointer) const;

 private:
  struct Entry {
    Pointer pointer;
    BufferPtr buffer;
  };
  const Entry* entry_for(const Pointer& pointer) const;

  std::unordered_multimap<int, Entry> by_slot_;
};

bool is_weight(const Pointer& pointer, const std::vector<Slot>& slots);

}  // namespace roost::gpu
