// The layers that onnxruntime's optimizer fuses in a U-Net. Its images are channels-last.
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/normalization.h"
#include "onnx/ops/slicing.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value bias_add(OpContext& op) { return plus_input(plus_input(op.input(0, 3), op, 1), op, 2); }

Value bias_split_gelu(OpContext& op) {
  const Value x = plus_input(op.input(0, 3), op, 1);
  const Dim half = divide_evenly(op.guards(), x.dim(2), 2);
  const Values halves = split(x, 2, {half, half});
  return halves[0] * map(Function::gelu, halves[1]);
}

// The gain and the bias may be float32 for a float16 image.
Value normalize_groups(const OpContext& op, Value x) {
  const bool is_last = op.flag("channels_last", true);
  const Value image = is_last ? channels_first(x) : x;
  const auto parameter = [&](int index) { return along_axis_of(op.input(index, 1), 1, image); };
  const Value normalized = group_norm(image, op.count("groups"), {op.attribute("epsilon", 1e-5F)});
  Value y = widen(normalized) * widen(parameter(1)) + widen(parameter(2));
  if (op.flag("activation")) y = swish(y, 1);
  return cast(is_last ? channels_last(y) : y, x.dtype());
}

Value group_norm_op(OpContext& op) { return normalize_groups(op, op.input(0, 4)); }

Values skip_group_norm(OpContext& op) {
  const Value x = op.input(0, 4);
  Value skip = op.input(3);
  if (skip.rank() == 2) skip = reshape_axes(skip, 1, 1, {1, 1});
  const Value total = plus_input(x + broadcast_to(skip, x.shape()), op, 4);
  return {normalize_groups(op, total), total};
}

Value nhwc_conv(OpContext& op) {
  const Value y = convolve(op, channels_first(op.input(0)), channels_first(op.input(1)));
  return channels_last(plus_channel_bias(y, op, 2));
}

}  // namespace

OpFamily microsoft_diffusion_ops() {
  return {"Fused layers of diffusion models",
          {
              {"BiasAdd", 1, bias_add},
              {"BiasSplitGelu", 1, bias_split_gelu},
              {"GroupNorm", 1, group_norm_op},
              {"NhwcConv", 1, nhwc_conv},
              {"SkipGroupNorm", 1, skip_group_norm},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
