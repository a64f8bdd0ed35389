#pragma once

#include <cstddef>
#include <memory>

namespace roost {

class Queue;

/// A point in a queue's work. A null EventPtr has already happened.
class Event {
 public:
  virtual ~Event() = default;
  virtual bool done() const = 0;
  virtual void wait() const = 0;
};
using EventPtr = std::shared_ptr<const Event>;

/// Device work that runs in order. Thread-safe. The host's queue does its work at once.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Later work starts after the event. Free if the event is this queue's own.
  virtual void wait_for(const EventPtr& event) = 0;
  /// The end of the work queued so far.
  virtual EventPtr record() = 0;

  /// The host bytes are staged before this returns.
  virtual void upload(std::byte* to, const std::byte* host, std::size_t bytes) = 0;
  /// Returns when the bytes have arrived.
  virtual void download(std::byte* host, const std::byte* from, std::size_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;

  /// The driver's handle, such as a CUstream.
  virtual void* handle() const = 0;
};

}  // namespace roost
