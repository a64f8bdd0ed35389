#pragma once

#include "roost/tensor.h"
#include "tensor/buffer.h"

namespace roost {

/// Where a run is about to append to a tensor.
struct Extension {
  /// The buffer's shape, which is the tensor's with more room along the axis.
  const Shape& room;
  int axis = 0;
  std::int64_t new_length = 0;
  /// Off leaves the tensor's own buffer for a later run to claim.
  bool may_claim = true;
};

/// A buffer that starts with `past`, and whose tail work on `queue` may write. That is the past's
/// own if it has the room and no other run has claimed it, else a copy.
BufferPtr buffer_to_extend(const Tensor& past, const Extension& extension, DeviceState& device,
                           Queue& queue);

}  // namespace roost
