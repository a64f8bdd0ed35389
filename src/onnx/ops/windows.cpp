#include "onnx/ops/windows.h"

#include <algorithm>

#include "onnx/ops/common.h"

namespace roost::onnx {
namespace {

Ints list_of(const OpContext& op, std::string_view name, std::size_t count, std::int64_t least) {
  Ints list = op.attribute(name, Ints());
  if (list.empty()) list.assign(count, least);
  if (list.size() != count ||
      std::any_of(list.begin(), list.end(), [&](std::int64_t x) { return x < least; })) {
    fail("{} must be {} numbers of at least {}, not {}", name, count, least, to_string(list));
  }
  return list;
}

}  // namespace

AutoPad auto_pad_of(const OpContext& op) {
  return op.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::none},
                                         {"", AutoPad::none},
                                         {"VALID", AutoPad::valid},
                                         {"SAME_UPPER", AutoPad::same_upper},
                                         {"SAME_LOWER", AutoPad::same_lower}});
}

WindowSpec stated_window(const OpContext& op, Shape sizes) {
  if (sizes.empty() || *std::min_element(sizes.begin(), sizes.end()) < 1) {
    fail("{} is not the shape of a window", to_string(sizes));
  }
  const std::size_t count = sizes.size();
  const Dims pads = to_dims(auto_pad_of(op) == AutoPad::none ? list_of(op, "pads", 2 * count, 0)
                                                             : Ints(2 * count));
  const auto middle = pads.begin() + std::ssize(sizes);
  return {.sizes = std::move(sizes),
          .strides = list_of(op, "strides", count, 1),
          .dilations = list_of(op, "dilations", count, 1),
          .pads_before = Dims(pads.begin(), middle),
          .pads_after = Dims(middle, pads.end()),
          .ceil_mode = op.flag("ceil_mode")};
}

WindowSpec window_over(const OpContext& op, Value x, Shape sizes) {
  if (x.rank() != std::ssize(sizes) + 2) {
    fail("a window of {} does not suit input {}", to_string(sizes), shape_text(x));
  }
  WindowSpec window = stated_window(op, std::move(sizes));
  const AutoPad auto_pad = auto_pad_of(op);
  if (auto_pad == AutoPad::none || auto_pad == AutoPad::valid) return window;
  window.ceil_mode = false;
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Dim& size = x.dim(axis + 2);
    const Dim last_start = (ceil_div(size, window.strides[axis]) - 1) * window.strides[axis];
    const Dim total = op.guards().max(last_start + window_reach(window, axis) - size, 0);
    split_padding(window, axis, total, auto_pad == AutoPad::same_upper);
  }
  return window;
}

WindowSpec pool_window(const OpContext& op, Value x) {
  return window_over(op, x, op.attribute<Ints>("kernel_shape"));
}

Axes spatial_axes(Value x) {
  if (x.rank() < 2) fail("input {} needs a batch axis and a channel axis", shape_text(x));
  return axis_range(2, x.rank());
}

Dim window_reach(const WindowSpec& window, int axis) {
  return Dim(window.sizes[axis] - 1) * window.dilations[axis] + 1;
}

void split_padding(WindowSpec& window, int axis, const Dim& total, bool odd_at_end) {
  window.pads_before[axis] = odd_at_end ? floor_div(total, 2) : ceil_div(total, 2);
  window.pads_after[axis] = total - window.pads_before[axis];
}

Shape kernel_sizes(const OpContext& op, Value x, Value weight) {
  if (x.rank() < 3 || weight.rank() != x.rank()) {
    fail("weight {} does not suit input {}", shape_text(weight), shape_text(x));
  }
  Shape sizes;
  for (int axis = 2; axis < x.rank(); ++axis) sizes.push_back(op.guards().fix(weight.dim(axis)));
  if (const Ints stated = op.attribute("kernel_shape", sizes); stated != sizes) {
    fail("kernel_shape {} is not that of weight {}", to_string(stated), shape_text(weight));
  }
  return sizes;
}

Value convolve(const OpContext& op, const Factor& x, const Factor& weight) {
  const WindowSpec window = window_over(op, x.values, kernel_sizes(op, x.values, weight.values));
  return conv(x, weight, window, op.attribute("group", 1));
}

Value plus_channel_bias(Value x, const OpContext& op, int index) {
  return op.has_input(index) ? x + along_axis_of(op.input(index), 1, x) : x;
}

}  // namespace roost::onnx
