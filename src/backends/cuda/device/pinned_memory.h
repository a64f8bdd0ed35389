#pragma once

#include <cstddef>
#include <deque>
#include <mutex>

#include "backends/cuda/device/gpu.h"
#include "tensor/memory_pool.h"

namespace roost::cuda {

/// Page-locked host memory, which the GPU reaches at the speed of the bus and beside its kernels.
/// The GPU sees it at the host's addresses. Thread-safe.
class PinnedMemory final : private MemorySource {
 public:
  /// Small enough that the host's copy of one piece overlaps the transfer of the last.
  static constexpr std::size_t kSlotBytes = 1U << 20U;

  /// One slot of the staging ring, which it rejoins when this is destroyed.
  class Slot {
   public:
    explicit Slot(PinnedMemory& ring);
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;
    ~Slot();

    std::byte* data() const { return data_; }
    void busy_until(EventPtr event) { busy_until_ = std::move(event); }
    void wait() const;

   private:
    PinnedMemory& ring_;
    std::byte* data_ = nullptr;
    EventPtr busy_until_;
  };

  explicit PinnedMemory(const Gpu& gpu);

  /// Memory in which a download can stay, with no copy out of staging. Null if the size does not
  /// suit it, or if results that are still held have used up the allowance.
  HostBytes for_result(std::size_t bytes, Queue& queue);
  /// Never freed.
  std::byte* permanent(std::size_t bytes);

 private:
  struct IdleSlot {
    std::byte* data = nullptr;
    EventPtr busy_until;
  };

  std::byte* acquire(std::size_t bytes) override;
  void release(std::byte* data) override;
  IdleSlot next_slot();

  const Gpu& gpu_;
  MemoryPool results_;
  std::mutex mutex_;
  /// The oldest first.
  std::deque<IdleSlot> slots_;
};

}  // namespace roost::cuda
