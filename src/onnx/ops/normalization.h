#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost::onnx {

/// A Norm over the axes from `first_axis` on, then the gain and the bias, in the gain's dtype.
Value affine_norm(Value x, int first_axis, Norm options, Value gain, std::optional<Value> bias);

/// A Norm over each group of channels, which are axis 1, and all later axes.
Value group_norm(Value x, const Dim& groups, Norm options);

/// The mean, and 1 / sqrt(variance + epsilon), that the Norm uses. Their last axes have size 1.
struct NormStatistics {
  Value mean;
  Value inverse_deviation;
};
NormStatistics norm_statistics(Value x, int first_axis, Norm options);

}  // namespace roost::onnx
