#pragma once

#include "roost/quantized.h"

namespace roost {

/// The dtype of one unpacked code, and of a zero point.
DType code_dtype(QuantizedType type);
/// The finite range of the codes.
double highest_code(QuantizedType type);
double lowest_code(QuantizedType type);

/// The scheme with its axis counted from the front. Raises an Error if it does not suit the shape.
Quantization checked_scheme(Quantization scheme, const Shape& shape);
/// Raises an Error unless they are what a checked scheme asks for.
void check_parameters(const Quantization& scheme, const Shape& shape, const Tensor& scales,
                      const std::optional<Tensor>& zero_points);

}  // namespace roost
