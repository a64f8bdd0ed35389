#pragma once

#include <string_view>

#include "graph/graph.h"

namespace roost::onnx {

/// numpy's einsum, as views, sums and GEMMs.
Value einsum(std::string_view equation, const Values& operands);

}  // namespace roost::onnx
