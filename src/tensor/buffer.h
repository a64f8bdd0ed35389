#pragma once

#include <cstddef>
#include <memory>

#include "tensor/queue.h"
#include "tensor/status.h"

namespace roost {

class DeviceState;

/// A range of device memory, and the work that uses it. It is reused only after that work.
class Buffer {
 public:
  std::byte* data() const;
  std::size_t size() const;
  DeviceState& device() const;

  /// Call before queueing work that reads, or that overwrites, this buffer.
  void before_read(Queue& queue) const;
  void before_write(Queue& queue) const;
  /// Call after queueing it, with an event recorded on that queue.
  void after_read(const Queue& queue, const EventPtr& event);
  void after_write(const Queue& queue, const EventPtr& event, StatusPtr status = nullptr);

  /// Of the run that wrote it.
  StatusPtr status() const;
};
using BufferPtr = std::shared_ptr<Buffer>;

}  // namespace roost
