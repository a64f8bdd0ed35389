// Convolution and pooling.
#include "graph/build.h"
#include "roost/ops.h"
#include "runtime/ops/op_programs.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost::ops {
namespace {

Shape to_shape(const Size2d& size) { return {size[0], size[1]}; }

void require_images(Value input) {
  if (input.rank() != 4) fail("input {} must be [N, C, H, W]", shape_text(input));
}

WindowSpec window_spec(const Size2d& stride, const Size2d& padding, const Size2d& dilation) {
  if (padding[0] < 0 || padding[1] < 0)
    fail("padding {} is negative", to_string(to_shape(padding)));
  const Dims pads = to_dims(to_shape(padding));
  return {.strides = to_shape(stride),
          .dilations = to_shape(dilation),
          .pads_before = pads,
          .pads_after = pads};
}

Value add_bias(Value output, Value bias) {
  if (bias.rank() != 1 || !bias.guards().equal(bias.dim(0), output.dim(1))) {
    fail("bias {} must be [{}], one for each filter", shape_text(bias), output.dim(1).hint());
  }
  return output + reshape(bias, {output.dim(1), 1, 1});
}

Value pool_images(Value input, Reduction reduction, const MaxPool2dOptions& options, bool on_host) {
  require_images(input);
  const Size2d& kernel = options.kernel_size;
  WindowSpec spec = window_spec(options.stride.value_or(kernel), options.padding, options.dilation);
  spec.sizes = to_shape(kernel);
  spec.ceil_mode = options.ceil_mode;
  if (options.padding[0] > kernel[0] / 2 || options.padding[1] > kernel[1] / 2) {
    fail("padding {} is more than half of kernel_size {}", to_string(to_shape(options.padding)),
         to_string(spec.sizes));
  }
  // A CPU fills its vectors with channels, which is worth two transposes. A GPU is bound by memory,
  // and as images of one channel the planes are channels-last already.
  if (on_host) return pool(input, reduction, spec);
  const Value planes = reshape(input, {input.dim(0) * input.dim(1), 1, input.dim(2), input.dim(3)});
  const Value pooled = pool(planes, reduction, spec);
  return reshape(pooled, {input.dim(0), input.dim(1), pooled.dim(2), pooled.dim(3)});
}

Signature pool_signature(std::string_view name, const MaxPool2dOptions& options) {
  const auto& [kernel, given_stride, padding, dilation, ceil_mode] = options;
  const Size2d stride = given_stride.value_or(kernel);
  return {name,
          {kernel[0], kernel[1], stride[0], stride[1], padding[0], padding[1], dilation[0],
           dilation[1], ceil_mode ? 1 : 0}};
}

}  // namespace

Tensor conv2d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
              const Conv2dOptions& options, OnStream stream) {
  const auto trace = [options](Graph& /*graph*/, const Values& operands) {
    require_images(operands[0]);
    const Value output =
        conv(operands[0], operands[1],
             window_spec(options.stride, options.padding, options.dilation), options.groups);
    return Values{operands.size() > 2 ? add_bias(output, operands[2]) : output};
  };
  const auto& [stride, padding, dilation, groups, precision] = options;
  const Signature signature{
      "conv2d",
      {stride[0], stride[1], padding[0], padding[1], dilation[0], dilation[1], groups},
      precision};
  const std::array operands = {input, weight, bias.value_or(weight)};
  return run_op(signature, std::span(operands).first(bias ? 3 : 2), stream, trace).front();
}

Tensor max_pool2d(const Tensor& input, const MaxPool2dOptions& options, OnStream stream) {
  const bool on_host = input.device().state().is_host();
  const auto trace = [options, on_host](Graph& /*graph*/, const Values& operands) {
    return Values{pool_images(operands[0], Reduction::max, options, on_host)};
  };
  return run_op(pool_signature("max_pool2d", options), {&input, 1}, stream, trace).front();
}

MaxPool2dResult max_pool2d_with_indices(const Tensor& input, const MaxPool2dOptions& options,
                                        OnStream stream) {
  const bool on_host = input.device().state().is_host();
  const auto trace = [options, on_host](Graph& /*graph*/, const Values& operands) {
    return Values{pool_images(operands[0], Reduction::max, options, on_host),
                  pool_images(operands[0], Reduction::argmax, options, on_host)};
  };
  const std::vector<Tensor> results =
      run_op(pool_signature("max_pool2d_with_indices", options), {&input, 1}, stream, trace);
  return {.output = results[0], .indices = results[1]};
}

}  // namespace roost::ops
