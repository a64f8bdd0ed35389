#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "tensor/host_memory.h"

namespace roost {

/// A point in a queue's work. A null EventPtr has already happened.
class Event {
 public:
  struct Position {
    std::uint64_t queue = 0;
    /// Grows along the queue.
    std::uint64_t index = 0;
  };

  explicit Event(Position position) : position_(position) {}
  virtual ~Event() = default;

  Position position() const { return position_; }
  virtual bool done() const = 0;
  virtual void wait() const = 0;

 private:
  Position position_;
};
using EventPtr = std::shared_ptr<const Event>;

/// Rows of `width` bytes, which lie further apart than that.
struct RowCopy {
  std::byte* to;
  const std::byte* from;
  std::size_t rows;
  std::size_t width;
  std::size_t to_pitch;
  std::size_t from_pitch;
};

/// Device work that runs in order. Thread-safe. The host's queue does its work at once.
class Queue {
 public:
  Queue();
  virtual ~Queue() = default;

  /// Never given to another queue, even after this one is gone.
  std::uint64_t id() const { return id_; }

  /// Later work starts after the event. Free if the event is this queue's own.
  virtual void wait_for(const EventPtr& event) = 0;
  /// The end of the work queued so far.
  virtual EventPtr record() = 0;

  /// The host bytes are staged before this returns.
  void upload(std::byte* to, const std::byte* host, std::size_t bytes) {
    upload_padded(to, host, bytes, 0);
  }
  /// The same, where `padding` of the bytes only keep tensors aligned, and so are not counted.
  virtual void upload_padded(std::byte* to, const std::byte* host, std::size_t bytes,
                             std::size_t padding) = 0;
  /// Returns when the bytes have arrived.
  virtual void download(std::byte* host, const std::byte* from, std::size_t bytes) = 0;
  /// A download into memory of the queue's choosing, which may save a pass through staging.
  virtual HostBytes fetch(const std::byte* from, std::size_t bytes);
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void copy_rows(const RowCopy& rows);

  /// The driver's handle, such as a CUstream.
  virtual void* handle() const = 0;

 private:
  std::uint64_t id_;
};

}  // namespace roost
