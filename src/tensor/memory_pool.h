#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "tensor/pending_work.h"

namespace roost {

/// Where a pool gets memory, aligned to 256 bytes.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  /// Null if there is not enough.
  virtual std::byte* acquire(std::size_t bytes) = 0;
  virtual void release(std::byte* data) = 0;
};

struct PoolBlock {
  std::byte* data = nullptr;
  std::size_t capacity = 0;
  PendingWork work;
};

/// Keeps freed blocks, and hands out the latest first: a loop then sees the same addresses, which
/// keeps caches warm and spares a replayed graph from being patched. Thread-safe.
class MemoryPool {
 public:
  /// Rounding sizes up lets a tensor that grows by steps reuse blocks. Weights gain nothing by it.
  enum class Fit : std::uint8_t { rounded, tight };

  struct Usage {
    std::size_t in_use = 0;
    /// In use or idle.
    std::size_t held = 0;
    std::optional<std::size_t> limit;
  };

  explicit MemoryPool(MemorySource& source) : source_(source) {}

  /// A block that work on `queue` may write at once, unless the limit or the source forbids it.
  std::optional<PoolBlock> take(std::size_t bytes, Queue& queue, Fit fit = Fit::rounded);
  /// Never waits, and never calls the source.
  void give_back(PoolBlock block);
  /// Returns every idle block to the source.
  void trim() { shrink_to(0); }

  Usage usage() const;
  void set_limit(std::optional<std::size_t> limit);

 private:
  struct IdleBlock {
    PoolBlock block;
    std::uint64_t freed_at = 0;
  };
  enum class Patience : std::uint8_t { avoid_waiting, wait };

  std::optional<PoolBlock> reuse(std::size_t capacity, Queue& queue, Patience patience);
  std::optional<PoolBlock> grow(std::size_t capacity);
  bool reserve(std::size_t capacity);
  /// Releases the blocks that have been idle longest, until no more than this much is idle.
  void shrink_to(std::size_t idle_bytes);
  std::optional<PoolBlock> pop_oldest_beyond(std::size_t idle_bytes);

  MemorySource& source_;
  mutable std::mutex mutex_;
  /// By capacity, the oldest first.
  std::unordered_map<std::size_t, std::vector<IdleBlock>> idle_;
  Usage usage_;
  std::size_t peak_in_use_ = 0;
  std::uint64_t clock_ = 0;
};

}  // namespace roost
