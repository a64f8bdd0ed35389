#include "tensor/device_state.h"

#include <algorithm>

#include "tensor/fail.h"
#include "tensor/named_cache.h"
#include "tensor/weight_store.h"

namespace roost {

DeviceState::DeviceState(Description description)
    : name_(std::move(description.name)),
      is_host_(description.is_host),
      is_unified_(description.is_unified),
      total_memory_(description.total_memory),
      pool_(*this),
      status_words_([this](std::size_t count) { return allocate_shared_words(count); }),
      // So many bytes of weights may stay resident with no one holding them.
      weights_(std::make_unique<WeightStore>(*this, is_host_ ? 256U << 20U : total_memory_ / 4)),
      cache_(make_named_cache(*this)) {}

DeviceState::~DeviceState() = default;

std::shared_ptr<Queue> DeviceState::download_queue() {
  std::unique_lock lock(mutex_);
  if (download_queues_.empty()) download_queues_.push_back(make_queue());
  const std::shared_ptr<Queue> queue = std::move(download_queues_.back());
  download_queues_.pop_back();
  lock.unlock();
  return {queue.get(), [this, queue](Queue* /*queue*/) {
            const std::lock_guard relock(mutex_);
            download_queues_.push_back(queue);
          }};
}

BufferPtr DeviceState::allocate(std::size_t bytes, Queue& queue, MemoryPool::Fit fit) {
  if (bytes == 0) return std::make_shared<Buffer>(*this, PoolBlock{}, 0);
  std::optional<PoolBlock> block = pool_.take(bytes, queue, fit);
  while (!block && weights_->idle_bytes() != 0) {
    const std::size_t idle = weights_->idle_bytes();
    weights_->evict_to(idle - std::min(idle, bytes));
    block = pool_.take(bytes, queue, fit);
  }
  if (!block) {
    const MemoryPool::Usage usage = pool_.usage();
    fail("out of memory on {}: {} more bytes are needed, with {} in use{}", name_, bytes,
         usage.in_use, usage.limit ? fmt::format(" and a memory_limit of {}", *usage.limit) : "");
  }
  return std::make_shared<Buffer>(*this, std::move(*block), bytes);
}

BufferPtr DeviceState::weight(const WeightKey& key, std::size_t bytes,
                              const std::function<void(std::byte*)>& pack) {
  return weights_->find_or_make(key, [&] {
    Queue& queue = upload_queue();
    BufferPtr buffer = allocate(bytes, queue, MemoryPool::Fit::tight);
    buffer->mark_read_only();
    if (is_unified_) {
      pack(buffer->data());
      return buffer;
    }
    const HostBytes packed = allocate_host_bytes(bytes);
    pack(packed.get());
    queue.upload(buffer->data(), packed.get(), bytes);
    queue.record()->wait();
    return buffer;
  });
}

void DeviceState::release_after(PendingWork work, std::function<void()> release) {
  if (work.done()) return release();
  const std::lock_guard lock(mutex_);
  deferred_.push_back({std::move(work), std::move(release)});
}

void DeviceState::release_finished() {
  std::vector<DeferredRelease> finished;
  {
    const std::lock_guard lock(mutex_);
    // Work mostly ends in the order it was queued; stopping early keeps a call from costing as
    // many driver queries as there are runs in flight.
    const auto end = std::find_if(deferred_.begin(), deferred_.end(),
                                  [](const DeferredRelease& entry) { return !entry.work.done(); });
    std::move(deferred_.begin(), end, std::back_inserter(finished));
    deferred_.erase(deferred_.begin(), end);
  }
  for (const DeferredRelease& entry : finished) entry.release();
}

}  // namespace roost
