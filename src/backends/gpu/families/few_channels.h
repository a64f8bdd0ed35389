#pragma once

#include <optional>

#include "backends/gpu/families/family.h"

namespace roost::gpu {

/// An image's few channels would waste the tensor cores. This is the same Conv with rows of the
/// image stacked in its channels, so that a window is a few long lines, which overlap the next
/// window's. Nothing for any other Conv. The scalar `padding` surrounds the image, and may be other
/// than 0 for integers.
std::optional<Value> with_rows_in_channels(Value node, Value padding, const Target& target);

}  // namespace roost::gpu
