#include <algorithm>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value conv_op(OpContext& op) {
  return plus_channel_bias(convolve(op, op.input(0), op.input(1)), op, 2);
}

// Puts `spacing - 1` zeros after each element of an axis.
Value spread(Value x, int axis, std::int64_t spacing) {
  return merge_axes(pad_axis(unsqueeze(x, axis + 1), axis + 1, 0, spacing - 1), axis, axis + 2);
}

// The output cells of one phase, that is with equal positions modulo the stride, use the same
// taps. So a transposed convolution is a plain one with a set of filters for each phase, and no
// product is spent on zeros between input cells.
// [C, M / groups, *taps] -> [M * phases, C / groups, *taps of a phase]
Value filters_by_phase(Value weight, const WindowSpec& window, std::int64_t groups) {
  const int count = weight.rank() - 2;
  for (int i = count; i-- > 0;) {
    const int axis = i + 2;
    const Dim taps = ceil_div(window_reach(window, i), window.strides[i]);
    weight = spread(weight, axis, window.dilations[i]);
    weight = pad_axis(weight, axis, 0, taps * window.strides[i] - weight.dim(axis));
    weight = flip(reshape_axes(weight, axis, axis + 1, {taps, window.strides[i]}), axis);
  }
  weight =
      reshape_axes(weight, 0, 1, {groups, divide_evenly(weight.guards(), weight.dim(0), groups)});
  Axes order = {0, 2};
  for (int i = 0; i < count; ++i) order.push_back(4 + 2 * i);
  order.push_back(1);
  for (int i = 0; i < count; ++i) order.push_back(3 + 2 * i);
  return merge_axes(permute(weight, order), 0, 2 + count);
}

// [N, M * phases, *cells] -> [N, M, *(cells * stride)]
Value interleave_phases(Value y, const Shape& strides) {
  const int count = y.rank() - 2;
  const Dims phases = to_dims(strides);
  Dims shape = {y.dim(0), floor_div(y.dim(1), product(phases))};
  const Value split = reshape_axes(y, 1, 2, joined({shape[1]}, phases));
  Axes order = {0, 1};
  for (int i = 0; i < count; ++i) {
    order.insert(order.end(), {2 + count + i, 2 + i});
    shape.push_back(y.dim(2 + i) * strides[i]);
  }
  return reshape(permute(split, order), std::move(shape));
}

// The output's spatial sizes. Sets the padding where it follows from them.
Dims transposed_sizes(const OpContext& op, Value x, WindowSpec& window) {
  const int count = x.rank() - 2;
  const Ints extra = op.attribute("output_padding", Ints(count));
  Ints stated = op.attribute("output_shape", Ints());
  if (std::ssize(stated) == x.rank()) stated.erase(stated.begin(), stated.begin() + 2);
  if (std::ssize(extra) != count || (!stated.empty() && std::ssize(stated) != count)) {
    fail("output_padding and output_shape must have {} numbers", count);
  }
  if (*std::min_element(extra.begin(), extra.end()) < 0) {
    fail("output_padding {} has a negative number", to_string(extra));
  }
  const AutoPad auto_pad = auto_pad_of(op);
  const bool same = auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower;
  Dims sizes;
  for (int i = 0; i < count; ++i) {
    const Dim full = (x.dim(i + 2) - 1) * window.strides[i] + window_reach(window, i) + extra[i];
    if (stated.empty() && !same) {
      sizes.push_back(full - window.pads_before[i] - window.pads_after[i]);
      continue;
    }
    sizes.push_back(stated.empty() ? x.dim(i + 2) * window.strides[i] : stated[i]);
    split_padding(window, i, op.guards().max(full - sizes.back(), 0),
                  auto_pad == AutoPad::same_upper);
  }
  return sizes;
}

Value conv_transpose(OpContext& op) {
  const Value x = op.input(0);
  const Value weight = op.input(1);
  WindowSpec window = stated_window(op, kernel_sizes(op, x, weight));
  if (!op.guards().equal(x.dim(1), weight.dim(0))) {
    fail("weight {} takes {} channels, but input {} has {}", shape_text(weight),
         weight.dim(0).hint(), shape_text(x), x.dim(1).hint());
  }
  const Dims sizes = transposed_sizes(op, x, window);
  const std::int64_t groups = op.attribute("group", 1);
  const Value filters = filters_by_phase(weight, window, groups);

  // The plain convolution makes just the cells that the output reads from.
  WindowSpec plain;
  Dims skipped;
  for (int i = 0; i < x.rank() - 2; ++i) {
    const Dim overhang = filters.dim(i + 2) - 1;
    const Dim first =
        op.guards().min(floor_div(window.pads_before[i], window.strides[i]), overhang);
    const Dim end = ceil_div(window.pads_before[i] + sizes[i], window.strides[i]);
    plain.pads_before.push_back(overhang - first);
    plain.pads_after.push_back(op.guards().max(end - x.dim(i + 2), 0));
    skipped.push_back(window.pads_before[i] - first * window.strides[i]);
  }
  Value y = interleave_phases(conv(x, filters, plain, groups), window.strides);
  for (int i = 0; i < x.rank() - 2; ++i) {
    y = pad_axis(y, i + 2, -skipped[i], skipped[i] + sizes[i] - y.dim(i + 2));
  }
  return plus_channel_bias(y, op, 2);
}

// Sums the blocks over one axis of the image. [..., tap, block, ...] -> [..., cell, ...]
Value fold_axis(Value x, int axis, const WindowSpec& window, int i, const Dim& size) {
  Graph& graph = x.graph();
  const Dims shape = {window.sizes[i], size};
  const Value tap = coordinate(graph, shape, 0);
  const Value start = coordinate(graph, shape, 1) + dim_like(tap, window.pads_before[i]) -
                      tap * dim_like(tap, window.dilations[i]);
  const Value stride = dim_like(tap, window.strides[i]);
  const Value blocks = dim_like(tap, x.dim(axis + 1));
  const Value block = start / stride;
  const Value covered = less_equal(0, start) & equal(block * stride, start) & less(block, blocks);
  const Value cells =
      take(merge_axes(x, axis, axis + 2), axis, tap * blocks + block, {.checked = false});
  const Dims mask_shape = joined(shape, Dims(x.rank() - axis - 2, 1));
  return sum(select(reshape(covered, mask_shape), cells, 0), {axis});
}

Value col2im(OpContext& op) {
  const Value columns = op.input(0, 3);
  const Dims image = fixed_shape(op.input(1));
  require_shape(op.input(2), {std::ssize(image)}, "block_shape");
  Shape block;
  for (const Dim& size : fixed_shape(op.input(2))) block.push_back(op.guards().fix(size));
  const WindowSpec window = stated_window(op, block);
  const int count = static_cast<int>(image.size());
  Dims shape =
      joined({divide_evenly(op.guards(), columns.dim(1), product(to_dims(block)))}, to_dims(block));
  Axes order = {0, 1};
  for (int i = 0; i < count; ++i) {
    const Dim room =
        image[i] + window.pads_before[i] + window.pads_after[i] - window_reach(window, i);
    if (op.guards().less(room, 0)) fail("block {} does not fit in the image", to_string(block));
    shape.push_back(floor_div(room, window.strides[i]) + 1);
    order.insert(order.end(), {2 + i, 2 + count + i});
  }
  Value x = permute(reshape_axes(columns, 1, 3, shape), order);
  for (int i = 0; i < count; ++i) x = fold_axis(x, 2 + i, window, i, image[i]);
  return x;
}

}  // namespace

OpFamily convolution_ops() {
  return {"Convolutions",
          {
              {"Col2Im", 18, col2im},
              {"Conv", 1, conv_op},
              {"ConvTranspose", 1, conv_transpose},
          }};
}

}  // namespace roost::onnx
