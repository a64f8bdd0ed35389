// The layers of roost.ops, with PyTorch's argument names.
#include <nanobind/stl/string_view.h>

#include "arguments.h"
#include "arrays.h"
#include "roost/ops.h"

namespace roost::python {
namespace {

ops::Size2d to_size2d(nb::handle value, std::string_view name) {
  const Shape sizes = to_shape(value, name);
  if (sizes.size() != 1 && sizes.size() != 2) refuse(name, "an integer or a pair", value);
  return {sizes.front(), sizes.back()};
}

Tensor conv2d(nb::handle input, nb::handle weight, nb::handle bias, nb::handle stride,
              nb::handle padding, nb::handle dilation, nb::handle groups,
              std::string_view precision, nb::handle stream) {
  const Tensor images = view_tensor(input);
  const Tensor filters = view_tensor(weight);
  const auto offsets = view_optional_tensor(bias);
  const ops::Conv2dOptions options = {.stride = to_size2d(stride, "stride"),
                                      .padding = to_size2d(padding, "padding"),
                                      .dilation = to_size2d(dilation, "dilation"),
                                      .groups = to_integer<std::int64_t>(groups, "groups"),
                                      .precision = to_precision(precision)};
  const auto on = to_stream(stream);
  return without_gil([&] { return ops::conv2d(images, filters, offsets, options, on); });
}

nb::object max_pool2d(nb::handle input, nb::handle kernel_size, nb::handle stride,
                      nb::handle padding, nb::handle dilation, bool ceil_mode, bool return_indices,
                      nb::handle stream) {
  const Tensor images = view_tensor(input);
  const ops::MaxPool2dOptions options = {
      .kernel_size = to_size2d(kernel_size, "kernel_size"),
      .stride = stride.is_none() ? std::nullopt : std::optional(to_size2d(stride, "stride")),
      .padding = to_size2d(padding, "padding"),
      .dilation = to_size2d(dilation, "dilation"),
      .ceil_mode = ceil_mode};
  const auto on = to_stream(stream);
  if (!return_indices) {
    return nb::cast(without_gil([&] { return ops::max_pool2d(images, options, on); }));
  }
  auto result = without_gil([&] { return ops::max_pool2d_with_indices(images, options, on); });
  return nb::make_tuple(std::move(result.output), std::move(result.indices));
}

nb::object batch_norm(nb::handle input, nb::handle running_mean, nb::handle running_var,
                      nb::handle weight, nb::handle bias, bool training, double momentum,
                      double eps, nb::handle stream) {
  const Tensor batch = view_tensor(input);
  const ops::BatchNormParameters parameters = {.running_mean = view_tensor(running_mean),
                                               .running_var = view_tensor(running_var),
                                               .weight = view_optional_tensor(weight),
                                               .bias = view_optional_tensor(bias),
                                               .momentum = momentum,
                                               .eps = eps};
  const auto on = to_stream(stream);
  if (!training) {
    return nb::cast(without_gil([&] { return ops::batch_norm(batch, parameters, on); }));
  }
  auto result = without_gil([&] { return ops::batch_norm_training(batch, parameters, on); });
  return nb::make_tuple(std::move(result.output), std::move(result.running_mean),
                        std::move(result.running_var));
}

Tensor softmax(nb::handle input, nb::handle dim, nb::handle stream) {
  const Tensor scores = view_tensor(input);
  const int axis = to_integer<int>(dim, "dim");
  const auto on = to_stream(stream);
  return without_gil([&] { return ops::softmax(scores, axis, on); });
}

Tensor argmax(nb::handle input, nb::handle dim, bool keepdim, nb::handle stream) {
  const Tensor scores = view_tensor(input);
  const auto axis = to_optional_integer<int>(dim, "dim");
  const auto on = to_stream(stream);
  return without_gil([&] { return ops::argmax(scores, axis, keepdim, on); });
}

Tensor cast(nb::handle input, nb::handle dtype, nb::handle stream) {
  const Tensor source = view_tensor(input);
  const DType target = to_dtype(dtype);
  const auto on = to_stream(stream);
  // Casting to the same dtype returns its argument, which must not be a view of an array.
  const bool copies = target == source.dtype() && !nb::isinstance<Tensor>(input);
  return without_gil(
      [&] { return copies ? source.copy(0, {}, on) : ops::cast(source, target, on); });
}

}  // namespace

void bind_layers(nb::module_& module) {
  const auto stream = "stream"_a = nb::none();
  module.def("conv2d", &conv2d, "input"_a, "weight"_a, "bias"_a = nb::none(), "stride"_a = 1,
             "padding"_a = 0, "dilation"_a = 1, "groups"_a = 1, nb::kw_only(),
             "precision"_a = "exact", stream,
             "input [N, C, H, W], weight [M, C / groups, kH, kW], bias [M].");
  module.def("max_pool2d", &max_pool2d, "input"_a, "kernel_size"_a, "stride"_a = nb::none(),
             "padding"_a = 0, "dilation"_a = 1, "ceil_mode"_a = false, "return_indices"_a = false,
             nb::kw_only(), stream,
             "input [N, C, H, W]. With return_indices it returns (output, indices), which are "
             "int64 positions in each H * W plane.");
  module.def("batch_norm", &batch_norm, "input"_a, "running_mean"_a, "running_var"_a,
             "weight"_a = nb::none(), "bias"_a = nb::none(), "training"_a = false,
             "momentum"_a = 0.1, "eps"_a = 1e-5, nb::kw_only(), stream,
             "input [N, C, ...]. Tensors are immutable, so training returns (output, running_mean, "
             "running_var) with the new statistics.");
  module.def("softmax", &softmax, "input"_a, "dim"_a = -1, nb::kw_only(), stream,
             "Elements of -inf get 0. A row with nothing else gives NaN.");
  module.def("argmax", &argmax, "input"_a, "dim"_a = nb::none(), "keepdim"_a = false, nb::kw_only(),
             stream, "The int64 position of the first maximum; with no dim, among all elements.");
  module.def("cast", &cast, "input"_a, "dtype"_a, nb::kw_only(), stream,
             "The elements in another dtype.");
}

}  // namespace roost::python
