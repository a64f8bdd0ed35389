// Quantization in terms of the core ops. Every scheme here has been checked against the shape.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "roost/quantized.h"

namespace roost::ops {

/// Shaped as a QuantizedTensor holds them.
struct CodeParameters {
  Value scales;
  std::optional<Value> zero_points;
};

/// Parameters whose codes span each group's range, widened to hold 0.
CodeParameters fit_parameters(Value x, const Quantization& scheme);

/// The packed codes of `x`.
Value encode(Value x, const Quantization& scheme, const CodeParameters& parameters);

/// Codes of shape `shape`, with scales in float32 or float64. Each element is computed on its own
/// from the packed bytes, so a kernel that reads it can unpack it on the way.
Factor decode(Value packed, const Dims& shape, const Quantization& scheme,
              const CodeParameters& parameters);

/// The same for a matrix, as [fields of a byte, rows, bytes of a row]. Bytes are then read in order
/// with no gather. Fields past the end of a row hold anything.
Factor decode_by_field(Value packed, const Quantization& scheme, const CodeParameters& parameters);

}  // namespace roost::ops
