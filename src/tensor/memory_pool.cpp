#include "tensor/memory_pool.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace roost {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kClassesPerDoubling = 8;
constexpr std::size_t kLargestBlock = std::numeric_limits<std::size_t>::max() / 4;
/// Idle memory may reach this, or the most that was ever in use.
constexpr std::size_t kLeastIdleAllowance = std::size_t{256} << 20;
/// A queue waits for another only when this many blocks of the size are idle but busy. Waiting
/// sooner would serialise streams; never waiting would let a host that runs ahead take all memory.
constexpr std::size_t kMostBusyBlocks = 4;

std::size_t round_up(std::size_t bytes, std::size_t step) {
  return (bytes + step - 1) / step * step;
}

std::size_t size_class(std::size_t bytes) {
  return round_up(bytes, std::max(kAlignment, std::bit_floor(bytes) / kClassesPerDoubling));
}

}  // namespace

std::optional<PoolBlock> MemoryPool::take(std::size_t bytes, Queue& queue, Fit fit) {
  if (bytes > kLargestBlock) return std::nullopt;
  const std::size_t capacity = fit == Fit::tight ? round_up(bytes, kAlignment) : size_class(bytes);
  if (auto block = reuse(capacity, queue, Patience::avoid_waiting)) return block;
  if (auto block = grow(capacity)) return block;
  if (auto block = reuse(capacity, queue, Patience::wait)) return block;
  trim();
  if (auto block = grow(capacity)) return block;
  return fit == Fit::rounded ? take(bytes, queue, Fit::tight) : std::nullopt;
}

std::optional<PoolBlock> MemoryPool::reuse(std::size_t capacity, Queue& queue, Patience patience) {
  const std::lock_guard lock(mutex_);
  const auto found = idle_.find(capacity);
  if (found == idle_.end() || found->second.empty()) return std::nullopt;
  std::vector<IdleBlock>& blocks = found->second;

  const auto last = blocks.rbegin() + std::ptrdiff_t(std::min(blocks.size(), kMostBusyBlocks));
  const auto ready = std::find_if(blocks.rbegin(), last, [&](const IdleBlock& idle) {
    return idle.block.work.precedes(queue);
  });
  auto chosen = blocks.begin();
  if (ready != last) {
    chosen = std::prev(ready.base());
  } else if (patience == Patience::wait || blocks.size() >= kMostBusyBlocks) {
    chosen->block.work.hold_back(queue);
  } else {
    return std::nullopt;
  }

  PoolBlock block = std::move(chosen->block);
  blocks.erase(chosen);
  usage_.in_use += capacity;
  peak_in_use_ = std::max(peak_in_use_, usage_.in_use);
  return block;
}

std::optional<PoolBlock> MemoryPool::grow(std::size_t capacity) {
  std::unique_lock lock(mutex_);
  const std::size_t allowance = std::max(kLeastIdleAllowance, peak_in_use_);
  lock.unlock();
  shrink_to(allowance);

  if (!reserve(capacity)) return std::nullopt;
  const auto cancel = [&] {
    lock.lock();
    usage_.in_use -= capacity;
    usage_.held -= capacity;
  };
  std::byte* data = nullptr;
  try {
    data = source_.acquire(capacity);
  } catch (...) {
    cancel();
    throw;
  }
  if (data == nullptr) {
    cancel();
    return std::nullopt;
  }
  lock.lock();
  peak_in_use_ = std::max(peak_in_use_, usage_.in_use);
  return PoolBlock{.data = data, .capacity = capacity};
}

bool MemoryPool::reserve(std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  if (usage_.limit && usage_.held + capacity > *usage_.limit) return false;
  usage_.in_use += capacity;
  usage_.held += capacity;
  return true;
}

void MemoryPool::give_back(PoolBlock block) {
  const std::lock_guard lock(mutex_);
  const std::size_t capacity = block.capacity;
  usage_.in_use -= capacity;
  idle_[capacity].push_back({std::move(block), ++clock_});
}

void MemoryPool::shrink_to(std::size_t idle_bytes) {
  while (const std::optional<PoolBlock> block = pop_oldest_beyond(idle_bytes)) {
    block->work.wait();
    source_.release(block->data);
  }
}

std::optional<PoolBlock> MemoryPool::pop_oldest_beyond(std::size_t idle_bytes) {
  const std::lock_guard lock(mutex_);
  if (usage_.held - usage_.in_use <= idle_bytes) return std::nullopt;
  std::erase_if(idle_, [](const auto& entry) { return entry.second.empty(); });
  auto& blocks = std::min_element(idle_.begin(), idle_.end(), [](const auto& a, const auto& b) {
                   return a.second.front().freed_at < b.second.front().freed_at;
                 })->second;
  PoolBlock block = std::move(blocks.front().block);
  blocks.erase(blocks.begin());
  usage_.held -= block.capacity;
  return block;
}

MemoryPool::Usage MemoryPool::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

void MemoryPool::set_limit(std::optional<std::size_t> limit) {
  std::unique_lock lock(mutex_);
  usage_.limit = limit;
  const std::size_t in_use = usage_.in_use;
  lock.unlock();
  if (limit) shrink_to(*limit - std::min(*limit, in_use));
}

}  // namespace roost
