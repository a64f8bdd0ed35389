// Indices and lengths that are data, and whose range is narrower than a gather's.
#pragma once

#include "graph/graph.h"

namespace roost::onnx {

Value is_within(Value cell, const Dim& size);

/// The same integers, as int64. If one is not in [0, end), reading what follows from them raises.
Value checked_below(Value integers, const Dim& end);

}  // namespace roost::onnx
