#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "tensor/memory_pool.h"
#include "tensor/queue.h"
#include "tensor/status.h"

namespace roost {

class DeviceState;

/// A range of device memory, and the work that uses it. It is reused only after that work.
class Buffer {
 public:
  /// Contents that get memory of their own only if they are read. Thread-safe.
  class Deferred {
   public:
    virtual ~Deferred() = default;
    /// The buffer that holds them from now on.
    virtual Buffer& settle() = 0;
    /// As Buffer::wait, which settles nothing.
    virtual void wait() const = 0;
  };

  /// Over a block of the device's pool.
  Buffer(DeviceState& device, PoolBlock block, std::size_t size);
  /// Over other memory. `release`, if any, is called once the buffer is gone and its work is done.
  Buffer(DeviceState& device, std::span<std::byte> memory, std::function<void()> release);
  /// Read-only.
  Buffer(DeviceState& device, std::unique_ptr<Deferred> contents, std::size_t size);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return deferred_ ? deferred_->settle().data() : block_.data; }
  std::size_t size() const { return size_; }
  DeviceState& device() const { return device_; }
  /// Null for an ordinary buffer.
  Deferred* deferred() const { return deferred_.get(); }

  /// Call before queueing work that reads, or that overwrites, this buffer.
  void before_read(Queue& queue) const;
  void before_write(Queue& queue) const;
  /// Call after queueing it, with an event recorded on that queue.
  void after_read(const Queue& queue, const EventPtr& event);
  void after_write(const Queue& queue, const EventPtr& event, StatusPtr status = nullptr);
  /// Blocks until all of that work is done.
  void wait() const;

  /// Of the run that wrote it.
  StatusPtr status() const;

  /// Its contents may change, so nothing may be derived from them and kept.
  bool borrowed() const { return borrowed_; }
  void mark_borrowed() { borrowed_ = true; }
  /// No one may write it, so it is lent only as a copy.
  bool read_only() const { return read_only_; }
  void mark_read_only() { read_only_ = true; }

  /// For a buffer with room to grow: the length up to which it is filled. Only the run that moves
  /// that mark on may write beyond it, so the tensors before it stay as they are.
  void mark_filled(std::int64_t length) { filled_ = length; }
  bool claim_tail(std::int64_t from, std::int64_t to) {
    return filled_.compare_exchange_strong(from, to);
  }

  /// A peer is a queue on which another library uses the memory unannounced. Each use by Roost is
  /// ordered after the peer's earlier work, and before its later work.
  void add_peer(std::shared_ptr<Queue> peer);
  void remove_peer(const std::shared_ptr<Queue>& peer);

 private:
  void follow_peers(Queue& queue) const;
  void hold_back_peers(const Queue& queue, const EventPtr& event) const;

  DeviceState& device_;
  /// Its capacity is 0 unless it belongs to the pool.
  PoolBlock block_;
  std::size_t size_;
  std::function<void()> release_;
  std::unique_ptr<Deferred> deferred_;
  std::atomic<bool> borrowed_ = false;
  std::atomic<bool> read_only_ = false;
  std::atomic<std::int64_t> filled_ = -1;

  mutable std::mutex mutex_;
  EventPtr written_;
  StatusPtr status_;
  std::vector<std::shared_ptr<Queue>> peers_;
};
using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace roost
