#pragma once

#include "roost/tensor.h"
#include "tensor/host_memory.h"

namespace roost {

/// The row-major elements, in host memory that nothing else refers to and that may be written.
/// If this is the last tensor over memory of the CPU's pool, that memory is handed over as it is.
HostBytes extract(Tensor tensor);

}  // namespace roost
