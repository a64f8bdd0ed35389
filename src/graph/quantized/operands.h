// The operands of quantized GEMMs. A model may dequantize them before it multiplies, as QDQ files
// do, so these find the codes again.
#pragma once

#include <optional>
#include <vector>

#include "graph/build.h"

namespace roost {

inline bool is_float8(DType dtype) { return is_float(dtype) && size_of(dtype) == 1; }

/// Which bytes are looked for: int8 and uint8, or the float8 types.
enum class Bytes : std::uint8_t { integers, floats };

/// The bytes that these floats were cast from, if they were.
std::optional<Value> bytes_under(Value x, Bytes kind = Bytes::integers);

/// If `x` is (codes - zero points) * scales in float32, or that as a 16-bit float: those three,
/// each in its shape. The codes are bytes, and the zero points have their dtype. Those of float8
/// must be zeros.
std::optional<Factor> codes_under(Value x, Bytes kind = Bytes::integers);

/// The same for each of the matrices that lie side by side in `x`; none unless all have codes.
std::vector<Factor> codes_under_columns(Value x, Bytes kind = Bytes::integers);

/// `x` with each of these axes cut to one cell, if it is broadcast along them all.
std::optional<Value> once_along(Value x, const Axes& axes);

/// `x` with zeros at the end of the axis, up to this size.
Value padded(Value x, int axis, const Dim& size);

}  // namespace roost
