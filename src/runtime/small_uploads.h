#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "roost/tensor.h"
#include "tensor/buffer.h"

namespace roost {

/// Takes a run's small inputs from the host to its device in one transfer. Each transfer costs the
/// host microseconds, whatever its size.
class SmallUploads {
 public:
  explicit SmallUploads(DeviceState& device) : device_(device) {}

  /// False if the tensor must go by itself. Otherwise `send` sets the address. Both must outlive
  /// it.
  bool add(const Tensor& tensor, std::byte*& address);
  /// The memory that holds them, or null if there are none. The caller marks its use on the queue.
  BufferPtr send(Queue& queue);

 private:
  struct Part {
    std::span<const std::byte> bytes;
    std::byte** address;
  };

  DeviceState& device_;
  std::vector<Part> parts_;
  std::size_t bytes_ = 0;
};

}  // namespace roost
