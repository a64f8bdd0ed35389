#include "backends/cuda/device/pinned_memory.h"

#include <bit>

#include "backends/cuda/device/driver.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

/// With this many in flight, the host waits for the GPU rather than pin more.
constexpr std::size_t kMostSlots = 64;
/// Below this the copy out of staging is too cheap to avoid; above it, pinning is too slow.
constexpr std::size_t kSmallestResult = 64U << 10U;
constexpr std::size_t kLargestResult = 64U << 20U;
constexpr std::size_t kResultAllowance = 256U << 20U;

}  // namespace

PinnedMemory::Slot::Slot(PinnedMemory& ring) : ring_(ring) {
  const IdleSlot slot = ring.next_slot();
  if (slot.busy_until != nullptr) slot.busy_until->wait();
  data_ = slot.data != nullptr ? slot.data : ring.permanent(kSlotBytes);
}

PinnedMemory::Slot::~Slot() {
  const std::lock_guard lock(ring_.mutex_);
  ring_.slots_.push_back({data_, std::move(busy_until_)});
}

void PinnedMemory::Slot::wait() const { busy_until_->wait(); }

PinnedMemory::PinnedMemory(const Gpu& gpu) : gpu_(gpu), results_(*this) {
  results_.set_limit(kResultAllowance);
}

PinnedMemory::IdleSlot PinnedMemory::next_slot() {
  const std::lock_guard lock(mutex_);
  if (slots_.empty()) return {};
  const EventPtr& oldest = slots_.front().busy_until;
  if (slots_.size() < kMostSlots && oldest != nullptr && !oldest->done()) return {};
  IdleSlot slot = std::move(slots_.front());
  slots_.pop_front();
  return slot;
}

HostBytes PinnedMemory::for_result(std::size_t bytes, Queue& queue) {
  if (bytes < kSmallestResult || bytes > kLargestResult) return nullptr;
  const std::optional<PoolBlock> block = results_.take(std::bit_ceil(bytes), queue);
  if (!block) return nullptr;
  return {block->data, [this, capacity = block->capacity](std::byte* data) {
            results_.give_back({.data = data, .capacity = capacity});
          }};
}

std::byte* PinnedMemory::permanent(std::size_t bytes) {
  std::byte* data = acquire(bytes);
  if (data == nullptr) fail("out of page-locked host memory: {} bytes are needed", bytes);
  return data;
}

std::byte* PinnedMemory::acquire(std::size_t bytes) {
  const ContextScope scope(gpu_);
  void* data = nullptr;
  const CUresult result =
      driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "cuMemHostAlloc");
  return static_cast<std::byte*>(data);
}

void PinnedMemory::release(std::byte* data) {
  const ContextScope scope(gpu_);
  ROOST_CUDA(cuMemFreeHost, data);
}

}  // namespace roost::cuda
