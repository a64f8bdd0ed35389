#include "onnx/ops/normalization.h"

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {

Value affine_norm(Value x, int first_axis, Norm options, Value gain, std::optional<Value> bias) {
  const Value y = cast(norm(x, first_axis, options), gain.dtype()) * broadcast_to(gain, x.shape());
  return bias ? y + broadcast_to(*bias, x.shape()) : y;
}

Value group_norm(Value x, const Dim& groups, Norm options) {
  const Dim width = divide_evenly(x.guards(), x.dim(checked_axis(1, x.rank())), groups);
  return reshape(norm(reshape_axes(x, 1, 2, {groups, width}), 2, options), x.shape());
}

NormStatistics norm_statistics(Value x, int first_axis, Norm options) {
  const Axes axes = axis_range(checked_axis(first_axis, x.rank()), x.rank());
  const Value center = mean(widen(x), axes, true);
  const Value deviation = options.centered ? widen(x) - center : widen(x);
  return {center, 1 / sqrt(mean(deviation * deviation, axes, true) + options.epsilon)};
}

namespace {

double epsilon_of(const OpContext& op) { return op.attribute("epsilon", 1e-5F); }

Value stashed(const OpContext& op, Value statistic) {
  return cast(statistic, element_type(op.attribute("stash_type", 1)).dtype);
}

Values layer_normalization(OpContext& op) {
  const Value x = op.input(0);
  const int axis = op.axis(-1, x.rank());
  const Norm options = {epsilon_of(op)};
  const Value y = affine_norm(x, axis, options, op.input(1), op.optional_input(2));
  if (op.output_count() == 1) return {y};
  const NormStatistics statistics = norm_statistics(x, axis, options);
  return {y, stashed(op, statistics.mean), stashed(op, statistics.inverse_deviation)};
}

Values rms_normalization(OpContext& op) {
  const Value x = op.input(0);
  const int axis = op.axis(-1, x.rank());
  const Norm options = {.epsilon = epsilon_of(op), .centered = false};
  const Value y = affine_norm(x, axis, options, op.input(1), std::nullopt);
  if (op.output_count() == 1) return {y};
  return {y, stashed(op, norm_statistics(x, axis, options).inverse_deviation)};
}

// Statistics have one number for each channel, or with the old spatial=0 for each cell of it.
// An input of one axis has one channel.
Value per_channel(Value parameter, Value x) {
  if (x.rank() == 1) return reshape(parameter, {});
  return parameter.rank() > 1 ? broadcast_to(parameter, dims_between(x, 1, x.rank()))
                              : along_axis_of(parameter, 1, x);
}

Values batch_normalization_in_training(OpContext& op) {
  const Value x = widen(op.input(0));
  Axes axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  const Value center = mean(x, axes);
  const Value deviation = x - per_channel(center, x);
  const Value variance = mean(deviation * deviation, axes);
  const Value scale = cast(op.input(1), x.dtype()) / sqrt(variance + epsilon_of(op));
  const Value y = deviation * per_channel(scale, x) + per_channel(cast(op.input(2), x.dtype()), x);
  const double momentum = op.attribute("momentum", 0.9F);
  const auto running = [&](Value old, Value current) {
    return cast(cast(old, x.dtype()) * momentum + current * (1 - momentum), old.dtype());
  };
  return {cast(y, op.input(0).dtype()), running(op.input(3), center),
          running(op.input(4), variance), cast(center, op.input(3).dtype()),
          cast(variance, op.input(4).dtype())};
}

Values batch_normalization(OpContext& op) {
  if (op.opset() >= 14 ? op.flag("training_mode") : op.has_output(1)) {
    return batch_normalization_in_training(op);
  }
  const Value x = op.input(0);
  // The two terms cancel where the mean is large, so a narrow type can hold neither.
  const Value wide = widened(x);
  const auto parameter = [&](int index) { return cast(op.input(index), wide.dtype()); };
  const Value scale = parameter(1) / sqrt(parameter(4) + epsilon_of(op));
  const Value shift = parameter(2) - parameter(3) * scale;
  return {cast(wide * per_channel(scale, x) + per_channel(shift, x), x.dtype())};
}

bool is_filled_with(Value x, double number) {
  const auto* constant = x.as<Constant>();
  if (constant == nullptr) return false;
  const std::span<const std::byte> bytes = constant->tensor.bytes();
  for (std::size_t at = 0; at < bytes.size(); at += size_of(x.dtype())) {
    if (load_scalar(x.dtype(), &bytes[at]).real != number) return false;
  }
  return true;
}

Value instance_normalization(OpContext& op) {
  const Value x = op.input(0);
  const Value gain = along_axis_of(op.input(1), 1, x);
  const Value bias = along_axis_of(op.input(2), 1, x);
  // So PyTorch spells a group norm, whose layout a map over its groups would spoil.
  if (is_filled_with(op.input(1), 1) && is_filled_with(op.input(2), 0)) {
    return norm(x, 2, {epsilon_of(op)});
  }
  return affine_norm(x, 2, {epsilon_of(op)}, gain, bias);
}

// The gain and the bias are per group until opset 21, and then per channel.
Value group_normalization(OpContext& op) {
  const Value x = op.input(0);
  const Dim groups = op.count("num_groups");
  const Value y = group_norm(x, groups, {epsilon_of(op)});
  const Dim width = divide_evenly(op.guards(), x.dim(1), groups);
  const auto parameter = [&](int index) {
    const Value list = op.input(index, 1);
    return along_axis_of(op.opset() >= 21 ? list : repeat_each(list, 0, width), 1, x);
  };
  return y * parameter(1) + parameter(2);
}

Value lp_normalization(OpContext& op) {
  const Value x = widen(op.input(0));
  const Axes axes = {op.axis(-1, x.rank())};
  const std::int64_t p = op.attribute("p", 2);
  if (p != 1 && p != 2) fail("p must be 1 or 2, but is {}", p);
  const Value length = p == 1 ? sum(abs(x), axes, true) : sqrt(sum(x * x, axes, true));
  return cast(select(equal(length, 0), 0, x / length), op.input(0).dtype());
}

Value mean_variance_normalization(OpContext& op) {
  const Value x = widen(op.input(0));
  Axes axes = checked_axes(op.guards(), to_dims(op.attribute("axes", Ints{0, 2, 3})), x.rank());
  if (axes.empty() || op.flag("across_channels")) axes = axis_range(0, x.rank());
  const Value deviation = x - mean(x, axes, true);
  if (!op.flag("normalize_variance", true)) return cast(deviation, op.input(0).dtype());
  const Value spread = sqrt(mean(deviation * deviation, axes, true));
  return cast(deviation / (spread + op.attribute("epsilon", 1e-9F)), op.input(0).dtype());
}

// The sum over neighbouring channels is a pool whose one spatial axis is the channels.
Value local_response_normalization(OpContext& op) {
  const Value x = widen(op.input(0));
  const std::int64_t size = op.count("size");
  const Value rows = move_axis(merge_axes(x * x, 2, x.rank()), 1, 2);
  const WindowSpec window = {
      .sizes = {size}, .pads_before = {(size - 1) / 2}, .pads_after = {size / 2}};
  const Value sums = reshape(move_axis(pool(rows, Reduction::sum, window), 2, 1), x.shape());
  const double alpha = op.attribute("alpha", 1e-4F) / static_cast<double>(size);
  return cast(x / pow(sums * alpha + op.attribute("bias", 1.0F), op.attribute("beta", 0.75F)),
              op.input(0).dtype());
}

}  // namespace

OpFamily normalization_ops() {
  return {"Normalization",
          {
              {"BatchNormalization", 7, batch_normalization},
              {"GroupNormalization", 18, group_normalization},
              {"InstanceNormalization", 1, instance_normalization},
              {"LRN", 1, local_response_normalization},
              {"LayerNormalization", 1, layer_normalization,
               "Before opset 17, as onnxruntime defines it."},
              {"LpNormalization", 1, lp_normalization},
              {"MeanVarianceNormalization", 1, mean_variance_normalization,
               "Before opset 9, as onnxruntime defines it."},
              {"RMSNormalization", 23, rms_normalization},
              {"SimplifiedLayerNormalization", 1, rms_normalization, "As onnxruntime defines it."},
          }};
}

}  // namespace roost::onnx
