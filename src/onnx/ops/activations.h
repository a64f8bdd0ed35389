// The activations that other ops name in an attribute, or have built in.
#pragma once

#include "graph/graph.h"

namespace roost::onnx {

Value affine(Value x, double alpha, double beta);
Value leaky_relu(Value x, double slope);
Value thresholded_relu(Value x, double threshold);
Value elu(Value x, double alpha);
Value selu(Value x, double alpha, double gamma);
Value scaled_tanh(Value x, double alpha, double beta);
Value softplus(Value x);
Value parametric_softplus(Value x, double alpha, double beta);
Value softsign(Value x);
Value hard_sigmoid(Value x, double alpha, double beta);
Value hard_swish(Value x);
Value swish(Value x, double alpha);
/// The approximation with tanh.
Value fast_gelu(Value x);
Value log_softmax(Value x, int axis);
/// Softmax or its like along an axis, with the meaning that this opset gives the axis.
Value over_rows(Value (*formula)(Value x, int axis), Value x, std::int64_t axis,
                std::int64_t opset);

}  // namespace roost::onnx
