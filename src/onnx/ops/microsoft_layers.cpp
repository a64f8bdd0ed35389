// The layers that onnxruntime's optimizer fuses. They lower to the forms that it started from.
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/matrices.h"
#include "onnx/ops/normalization.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value gelu(OpContext& op) { return map(Function::gelu, plus_input(op.input(0), op, 1)); }

Value fast_gelu_op(OpContext& op) { return fast_gelu(plus_input(op.input(0), op, 1)); }

Value quick_gelu(OpContext& op) { return swish(op.input(0), op.attribute("alpha", 1.702F)); }

Norm norm_options(const OpContext& op, bool centered) {
  return {op.attribute("epsilon", 1e-12F), centered};
}

// The simplified form is not centred, and has no beta before its bias.
auto skip_layer_normalization(bool centered) {
  return [centered](OpContext& op) -> Values {
    const Value x = plus_input(plus_input(op.input(0), op, centered ? 4 : 3), op, 1);
    const Norm options = norm_options(op, centered);
    const NormStatistics statistics = norm_statistics(x, -1, options);
    return {
        affine_norm(x, -1, options, op.input(2), centered ? op.optional_input(3) : std::nullopt),
        centered ? statistics.mean : filled(op.graph(), statistics.mean.shape(), DType::float32, 0),
        statistics.inverse_deviation, x};
  };
}

// `table` gives the rows of the input at some positions, and `parameter` all of one.
template <class Table, class Parameter>
Values embed(const OpContext& op, Value positions, Table table, Parameter parameter) {
  const Value ids = op.input(0, 2);
  Value x = table(2, ids) + table(3, positions);
  if (op.has_input(1)) x = x + table(4, op.input(1));
  const Value lengths = op.has_input(7) ? sum(cast(equal(op.input(7, 2), 1), DType::int32), {1})
                                        : filled(op.graph(), {ids.dim(0)}, DType::int32, 0);
  return {affine_norm(x, -1, norm_options(op, true), parameter(5), parameter(6)), lengths, x};
}

Values embed_layer_normalization(OpContext& op) {
  return embed(
      op, op.has_input(8) ? op.input(8) : iota(op.graph(), op.input(0, 2).dim(1)),
      [&](int index, Value rows) { return take(op.input(index, 2), 0, rows); },
      [&](int index) { return op.input(index); });
}

// The five scales follow the mask, and the five zero points follow those.
Values quantized_embed_layer_normalization(OpContext& op) {
  const auto numbers = [&](int index, Value codes) {
    return dequantize(codes, reshape(op.input(index + 6), {}), optional_scalar(op, index + 11), {});
  };
  return embed(
      op, iota(op.graph(), op.input(0, 2).dim(1)),
      [&](int index, Value rows) { return numbers(index, take(op.input(index, 2), 0, rows)); },
      [&](int index) { return numbers(index, op.input(index)); });
}

Value fused_matmul(OpContext& op) {
  const auto operand = [&](int index, std::string_view batch_flag, std::string_view matrix_flag) {
    Value x = op.input(index);
    if (op.flag(batch_flag)) x = move_axis(x, 0, -2);
    return op.flag(matrix_flag) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  return scaled(matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                op.attribute("alpha", 1.0F));
}

Value gemm_fast_gelu(OpContext& op) {
  return fast_gelu(plus_input(matmul(op.input(0), op.input(1, 2)), op, 2));
}

// `parameter` gives a number of the activation, which FusedGemm finds by name and FusedConv by
// position.
template <class Parameter>
Value activate(const OpContext& op, Value y, Parameter parameter) {
  const std::string_view name = op.attribute("activation", "");
  const auto alpha = [&] { return parameter("alpha", 0); };
  const auto beta = [&] { return parameter("beta", 1); };
  if (name.empty()) return y;
  if (name == "Relu") return maximum(y, 0);
  if (name == "Tanh") return tanh(y);
  if (name == "Sigmoid") return sigmoid(y);
  if (name == "Softplus") return cast(softplus(widen(y)), y.dtype());
  if (name == "Softsign") return cast(softsign(widen(y)), y.dtype());
  if (name == "HardSwish") return cast(hard_swish(widen(y)), y.dtype());
  if (name == "Elu") return elu(y, alpha());
  if (name == "LeakyRelu") return leaky_relu(y, alpha());
  if (name == "ThresholdedRelu") return thresholded_relu(y, alpha());
  if (name == "Clip") return clamp(y, alpha(), beta());
  if (name == "HardSigmoid") return hard_sigmoid(y, alpha(), beta());
  if (name == "ParametricSoftplus") return parametric_softplus(y, alpha(), beta());
  if (name == "ScaledTanh") return scaled_tanh(y, alpha(), beta());
  if (name == "Selu") return cast(selu(widen(y), alpha(), parameter("gamma", 1)), y.dtype());
  fail("activation \"{}\" is not supported", name);
}

Value fused_conv(OpContext& op) {
  const Value y =
      plus_input(plus_channel_bias(convolve(op, op.input(0), op.input(1)), op, 2), op, 3);
  return activate(op, y, [&](std::string_view /*name*/, std::size_t position) -> double {
    const auto& parameters = op.attribute<std::vector<float>>("activation_params");
    if (position >= parameters.size()) fail("activation_params has too few numbers");
    return parameters[position];
  });
}

Value fused_gemm(OpContext& op) {
  return activate(op, gemm(op), [&](std::string_view name, std::size_t /*position*/) -> double {
    return op.attribute<float>(fmt::format("activation_{}", name));
  });
}

}  // namespace

OpFamily microsoft_layer_ops() {
  return {"Fused layers",
          {
              {"BiasGelu", 1, gelu},
              {"EmbedLayerNormalization", 1, embed_layer_normalization},
              {"FastGelu", 1, fast_gelu_op},
              {"FusedConv", 1, fused_conv},
              {"FusedGemm", 1, fused_gemm},
              {"FusedMatMul", 1, fused_matmul},
              {"Gelu", 1, gelu},
              {"GemmFastGelu", 1, gemm_fast_gelu},
              {"QEmbedLayerNormalization", 1, quantized_embed_layer_normalization},
              {"QuickGelu", 1, quick_gelu},
              {"SkipLayerNormalization", 1, skip_layer_normalization(true)},
              {"SkipSimplifiedLayerNormalization", 1, skip_layer_normalization(false)},
              {"TransposeMatMul", 1, fused_matmul},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
