// Memory that is known by its address alone. It comes with no stream, so the host does the waiting.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "roost/tensor.h"

namespace roost::dropin {

/// Returns when what the caller has queued on that stream is done.
void wait_for_stream(const Device& device, Stream stream);

/// Waits for all work on the tensor, and raises the fault of the run that made it.
void wait_for(const Tensor& tensor);

/// Copies (destination, source) pairs, on any devices, and waits for them.
void overwrite(const std::vector<std::pair<Tensor, Tensor>>& copies);

/// The row-major elements, in memory on `device` that may be written. That is the tensor's own
/// if nothing else refers to it, so the tensor must not be used afterwards, unless this raises.
std::shared_ptr<void> take_memory(Tensor& tensor, const Device& device);

}  // namespace roost::dropin
