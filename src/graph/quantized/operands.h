// The operands of quantized GEMMs. A model may dequantize them before it multiplies, as QDQ files
// do, so these find the codes again.
#pragma once

#include <optional>
#include <vector>

#include "graph/build.h"

namespace roost {

/// The int8 or uint8 values that these floats were cast from, if they were.
std::optional<Value> bytes_under(Value x);

/// If `x` is (codes - zero points) * scales in float32, or that as a 16-bit float: those three,
/// each in its shape. The codes are bytes, and the zero points have their dtype.
std::optional<Factor> codes_under(Value x);

/// The same for each of the matrices that lie side by side in `x`; none unless all have codes.
std::vector<Factor> codes_under_columns(Value x);

/// `x` with each of these axes cut to one cell, if it is broadcast along them all.
std::optional<Value> once_along(Value x, const Axes& axes);

/// `x` with zeros at the end of the axis, up to this size.
Value padded(Value x, int axis, const Dim& size);

}  // namespace roost
