// Indices and lengths that are data, and whose range is narrower than a gather's.
#pragma once

#include "graph/graph.h"

namespace roost::onnx {

Value is_within(Value cell, const Dim& size);

/// For an axis of this size. A negative index becomes one that is out of range, so that a gather
/// or a scatter does not count it from the end.
Value never_from_end(Value indices, const Dim& size);

/// The same integers, as int64. If one is not in [0, end), reading what follows from them raises.
Value checked_below(Value integers, const Dim& end);

}  // namespace roost::onnx
