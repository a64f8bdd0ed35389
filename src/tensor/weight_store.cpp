#include "tensor/weight_store.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <vector>

#include "roost/error.h"

namespace roost {

WeightKey weight_key(std::span<const std::byte> content, std::string_view packing) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(content.data(), content.size(),
                                                   XXH3_64bits(packing.data(), packing.size()));
  return {hash.low64, hash.high64};
}

BufferPtr WeightStore::find_or_make(const WeightKey& key, const std::function<BufferPtr()>& make) {
  Entry& entry = pin(key);
  const std::shared_ptr<Entry> pinned(&entry, [this, key](Entry* /*entry*/) { unpin(key); });
  const std::lock_guard lock(entry.making);
  if (entry.buffer == nullptr) entry.buffer = make();
  return {pinned, entry.buffer.get()};
}

WeightStore::Entry& WeightStore::pin(const WeightKey& key) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[key];
  if (entry.pins++ == 0 && entry.buffer != nullptr) {
    idle_.erase(entry.idle_position);
    idle_bytes_ -= entry.buffer->size();
  }
  return entry;
}

void WeightStore::unpin(const WeightKey& key) noexcept {
  {
    const std::lock_guard lock(mutex_);
    Entry& entry = entries_[key];
    if (--entry.pins != 0) return;
    if (entry.buffer == nullptr) {
      entries_.erase(key);
      return;
    }
    entry.idle_position = idle_.insert(idle_.end(), key);
    idle_bytes_ += entry.buffer->size();
  }
  try {
    evict_to(idle_allowance_);
  } catch (const Error&) {
    // The device is lost or shutting down, which the next call that can raise will report.
  }
}

void WeightStore::evict_to(std::size_t idle_bytes) {
  std::vector<BufferPtr> evicted;
  {
    const std::lock_guard lock(mutex_);
    while (idle_bytes_ > idle_bytes) {
      const auto entry = entries_.find(idle_.front());
      idle_bytes_ -= entry->second.buffer->size();
      evicted.push_back(std::move(entry->second.buffer));
      entries_.erase(entry);
      idle_.pop_front();
    }
  }
  // Runs do not announce their reads of weights, so any queued work may still need these.
  if (!evicted.empty()) device_.wait_until_idle();
}

std::size_t WeightStore::idle_bytes() const {
  const std::lock_guard lock(mutex_);
  return idle_bytes_;
}

}  // namespace roost
