#include <bit>

#include "graph/build.h"
#include "roost/ops.h"
#include "runtime/ops/op_programs.h"
#include "tensor/fail.h"

namespace roost::ops {
namespace {

struct Settings {
  bool has_weight = false;
  bool has_bias = false;
  double momentum = 0;
  double eps = 0;
};

/// The operands in the type of the computation, which `input` is cast to as it is read.
struct Operands {
  /// [N, C, the other axes as one].
  Value input;
  /// These are [C].
  Value running_mean;
  Value running_var;
  std::optional<Value> weight;
  std::optional<Value> bias;
};

/// The mean is `origin + offset`, which together hold more digits than one float does.
struct Statistics {
  Value origin;
  std::optional<Value> offset;
  Value variance;
};

Operands checked_operands(const Values& values, const Settings& settings) {
  const Value input = values[0];
  require_float(input, "input");
  if (input.rank() < 2) fail("input {} must be [N, C, ...]", shape_text(input));
  std::size_t next = 1;
  const auto parameter = [&](std::string_view name) {
    const Value value = values[next++];
    require_float(value, name);
    if (value.rank() != 1 || !value.guards().equal(value.dim(0), input.dim(1))) {
      fail("{} {} must be [{}], as input {} has that many channels", name, shape_text(value),
           input.dim(1).hint(), shape_text(input));
    }
    return roost::cast(value, widened(input).dtype());
  };
  return {
      .input = reshape(
          input, {input.dim(0), input.dim(1), element_count(std::span(input.shape()).subspan(2))}),
      .running_mean = parameter("running_mean"),
      .running_var = parameter("running_var"),
      .weight = settings.has_weight ? std::optional(parameter("weight")) : std::nullopt,
      .bias = settings.has_bias ? std::optional(parameter("bias")) : std::nullopt,
  };
}

Value count_per_channel(Value input, DType dtype) {
  return roost::cast(dim_value(input.graph(), input.dim(0) * input.dim(2)), dtype);
}

/// The mean over the first and last axes, of a few hundred elements.
Value rough_mean(Value input) {
  constexpr std::int64_t kImages = 8;
  constexpr std::int64_t kCells = 32;
  Guards& guards = input.guards();
  const Value images = slice(input, 0, 0, guards.min(input.dim(0), kImages));
  const Value sample = slice(images, -1, 0, guards.min(input.dim(-1), kCells));
  return reduce(widened(sample), Reduction::mean, {0, -1});
}

/// One pass gives the mean and the variance, from the sums of d and of d * d. Raw powers would
/// cancel when the mean dwarfs the deviation, so d is the distance from a rough mean.
Statistics batch_statistics(Value input) {
  constexpr std::int64_t kLongRow = 256;
  Graph& graph = input.graph();

  // A reduction has one result, so the two powers are an axis. Their rows lie next to each other
  // and read the same cells, and the second finds them in cache. Each has its own copy of the
  // origin, or the distances would be stored once as a common part of both.
  const Dims shape = {input.dim(0), input.dim(1), 2, input.dim(2)};
  const Value twice = broadcast_to(unsqueeze(input, 2), shape);
  const Value origins = rough_mean(twice);
  const Value distance = widened(twice) - unsqueeze(origins, 2);
  const Value is_first = equal(coordinate(graph, shape, 2, DType::int32), 0.0);
  const Value powers = select(is_first, distance, distance * distance);
  const Value sums = input.dim(2).hint() >= kLongRow
                         ? reduce(reduce(powers, Reduction::sum, {3}), Reduction::sum, {0})
                         : reduce(powers, Reduction::sum, {0, 3});

  const Value means = sums / count_per_channel(input, sums.dtype());
  const auto column = [](Value pairs, int index) { return squeeze(slice(pairs, 1, index, 1), 1); };
  const Value offset = column(means, 0);
  return {column(origins, 0), offset, roost::maximum(column(means, 1) - offset * offset, 0.0)};
}

Value normalize(const Operands& operands, const Statistics& statistics, double eps,
                const Dims& shape) {
  const Value deviation = map(Function::sqrt, statistics.variance + eps);
  const Value scale = operands.weight ? *operands.weight / deviation : 1.0 / deviation;
  std::optional<Value> shift = operands.bias;
  if (statistics.offset) {
    shift = shift ? *shift - *statistics.offset * scale : -(*statistics.offset * scale);
  }
  // The origin goes first: folded into the shift, a large mean would cost the result its digits.
  Value output = (widened(operands.input) - unsqueeze(statistics.origin, 1)) * unsqueeze(scale, 1);
  if (shift) output = output + unsqueeze(*shift, 1);
  return reshape(roost::cast(output, operands.input.dtype()), shape);
}

Values trace_inference(const Values& values, const Settings& settings) {
  const Operands operands = checked_operands(values, settings);
  const Statistics running{.origin = operands.running_mean, .variance = operands.running_var};
  return {normalize(operands, running, settings.eps, values[0].shape())};
}

Values trace_training(const Values& values, const Settings& settings) {
  const Operands operands = checked_operands(values, settings);
  const Value input = operands.input;
  if (input.guards().less(input.dim(0) * input.dim(2), 2)) {
    fail("input {} must have more than one value in each channel",
         to_string(hints(values[0].shape())));
  }
  const Statistics batch = batch_statistics(input);
  const Value count = count_per_channel(input, batch.variance.dtype());
  const auto updated = [&](Value running, Value current, DType dtype) {
    return roost::cast(running * (1 - settings.momentum) + current * settings.momentum, dtype);
  };
  return {
      normalize(operands, batch, settings.eps, values[0].shape()),
      updated(operands.running_mean, batch.origin + batch.offset.value(), values[1].dtype()),
      updated(operands.running_var, batch.variance * (count / (count - 1.0)), values[2].dtype()),
  };
}

std::vector<Tensor> run_batch_norm(std::string_view name,
                                   Values (*trace)(const Values&, const Settings&),
                                   const Tensor& input, const BatchNormParameters& parameters,
                                   OnStream stream) {
  if (!(parameters.eps >= 0)) fail("{}: eps {} must not be negative", name, parameters.eps);
  const Settings settings{.has_weight = parameters.weight.has_value(),
                          .has_bias = parameters.bias.has_value(),
                          .momentum = parameters.momentum,
                          .eps = parameters.eps};
  std::vector operands = {input, parameters.running_mean, parameters.running_var};
  if (parameters.weight) operands.push_back(*parameters.weight);
  if (parameters.bias) operands.push_back(*parameters.bias);
  const Signature signature{name,
                            {settings.has_weight ? 1 : 0, std::bit_cast<std::int64_t>(settings.eps),
                             std::bit_cast<std::int64_t>(settings.momentum)}};
  return run_op(signature, operands, stream,
                [trace, settings](Graph& /*graph*/, const Values& values) {
                  return trace(values, settings);
                });
}

}  // namespace

Tensor batch_norm(const Tensor& input, const BatchNormParameters& parameters, OnStream stream) {
  return run_batch_norm("batch_norm", trace_inference, input, parameters, stream).front();
}

BatchNormResult batch_norm_training(const Tensor& input, const BatchNormParameters& parameters,
                                    OnStream stream) {
  const std::vector<Tensor> results =
      run_batch_norm("batch_norm_training", trace_training, input, parameters, stream);
  return {.output = results[0], .running_mean = results[1], .running_var = results[2]};
}

}  // namespace roost::ops
