#pragma once

#include "roost/tensor.h"
#include "tensor/queue.h"

namespace roost::ops {

/// A device's ViewCopier. The view must not be empty. Views with the same kinds of strides share
/// one kernel, whatever their sizes.
Tensor copy_view(const Tensor& view, Queue& queue);

}  // namespace roost::ops
