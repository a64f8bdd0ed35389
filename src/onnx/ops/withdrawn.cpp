// ONNX dropped these in opset 10. Converted Caffe and Core ML models have them, and onnxruntime
// still runs them.
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/slicing.h"

namespace roost::onnx {
namespace {

Value affine_op(OpContext& op) {
  return affine(op.input(0), op.attribute("alpha", 1.0F), op.attribute("beta", 0.0F));
}

// `border` is left, top, right and bottom. `scale`, a height and a width, overrides the last two.
Value crop(OpContext& op) {
  Value x = op.input(0, 4);
  const Ints& border = op.attribute<Ints>("border");
  const Ints sizes = op.attribute("scale", Ints());
  if (border.size() != 4) fail("border must have 4 numbers, but has {}", border.size());
  if (!sizes.empty() && sizes.size() != 2)
    fail("scale must have 2 numbers, but has {}", sizes.size());
  for (const int axis : {2, 3}) {
    const Dim start = border[3 - axis];
    const Dim count = sizes.empty() ? x.dim(axis) - start - border[5 - axis] : sizes[axis - 2];
    if (start.hint() < 0 || op.guards().less(count, 0) ||
        op.guards().less(x.dim(axis), start + count)) {
      fail("the crop does not lie within axis {}, of size {}", axis, x.dim(axis).hint());
    }
    x = slice(x, axis, start, count);
  }
  return x;
}

Value dynamic_slice(OpContext& op) {
  const Dims starts = fixed_dims(op.input(1));
  const Dims ends = fixed_dims(op.input(2));
  return slice_axes(op.input(0), starts, ends, op.has_input(3) ? fixed_dims(op.input(3)) : Dims(),
                    {});
}

Value image_scaler(OpContext& op) {
  const Value x = op.input(0, 4);
  Value y = scaled(widened(x), op.attribute("scale", 1.0F));
  if (const std::span biases = op.list<float>("bias"); !biases.empty()) {
    y = y + along_axis_of(cast(constant_list(op.graph(), biases), y.dtype()), 1, y);
  }
  return cast(y, x.dtype());
}

Value scale(OpContext& op) { return scaled(op.input(0), op.attribute("scale", 1.0F)); }

auto with_alpha_and_beta(Value (*formula)(Value x, double alpha, double beta)) {
  return [formula](OpContext& op) {
    return formula(op.input(0), op.attribute<float>("alpha"), op.attribute<float>("beta"));
  };
}

}  // namespace

OpFamily withdrawn_ops() {
  return {"Withdrawn from ONNX",
          {
              {"Affine", 1, affine_op},
              {"Crop", 1, crop},
              {"DynamicSlice", 1, dynamic_slice},
              {"ImageScaler", 1, image_scaler},
              {"ParametricSoftplus", 1, with_alpha_and_beta(parametric_softplus)},
              {"Scale", 1, scale},
              {"ScaledTanh", 1, with_alpha_and_beta(scaled_tanh)},
          }};
}

}  // namespace roost::onnx
