#pragma once

#include "graph/graph.h"

namespace roost::onnx {

/// Splits each word along the last axis into fields of `bits`, the lowest first, and keeps `count`.
Value unpack_fields(Value words, int bits, const Dim& count);

}  // namespace roost::onnx
