#include <algorithm>
#include <limits>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value conv_op(OpContext& op) {
  return plus_channel_bias(convolve(op, op.input(0), op.input(1)), op, 2);
}

// For each cell of the output along one axis: the nth of the taps that may reach it, the block that
// this tap would belong to, and whether there is such a tap and block.
struct Overlap {
  Value tap;
  Value block;
  Value exists;
};

// With no dilation, only one tap in each stride can reach a cell.
std::int64_t most_overlaps(const WindowSpec& window, int i) {
  return window.dilations[i] == 1 ? ceil_div(window.sizes[i], window.strides[i]).hint()
                                  : window.sizes[i];
}

Overlap nth_overlap(Value cell, Value n, const WindowSpec& window, int i, const Dim& blocks) {
  const Value padded = cell + dim_like(cell, window.pads_before[i]);
  const Value stride = dim_like(cell, window.strides[i]);
  if (window.dilations[i] == 1) {
    const Value tap = rem(padded, stride) + n * stride;
    const Value block = padded / stride - n;
    return {tap, block, less(tap, dim_like(tap, window.sizes[i])) & is_within(block, blocks)};
  }
  const Value start = padded - n * dim_like(cell, window.dilations[i]);
  const Value block = start / stride;
  return {n, block, equal(block * stride, start) & is_within(block, blocks)};
}

// Lays blocks a stride apart, and sums where they overlap.
// [*outer, *taps, *blocks] -> [*outer, *sizes]
Value overlap_add(Value columns, const WindowSpec& window, const Dims& sizes) {
  // So many terms are one elementwise step. More are an axis that is summed.
  constexpr std::int64_t kMostUnrolled = 16;
  Graph& graph = columns.graph();
  const int count = static_cast<int>(sizes.size());
  Dim terms = 1;
  DType dtype = DType::int32;
  for (int i = 0; i < count; ++i) {
    terms = terms * most_overlaps(window, i);
    const Dim farthest =
        sizes[i] + window.pads_before[i] + window_reach(window, i) + window.strides[i];
    if (graph.guards().less(std::numeric_limits<std::int32_t>::max(), farthest + terms)) {
      dtype = DType::int64;
    }
  }
  // `ordinal` numbers the terms of a sum, along any axes after those of the output.
  const auto term = [&](Value ordinal) {
    const Dims shape = joined(sizes, ordinal.shape());
    const int rank = static_cast<int>(shape.size());
    std::vector<Overlap> overlaps;
    for (int i = 0; i < count; ++i) {
      const Value most = dim_like(ordinal, most_overlaps(window, i));
      overlaps.push_back(nth_overlap(along(iota(graph, sizes[i], dtype), i, rank),
                                     rem(ordinal, most), window, i, columns.dim(i - count)));
      ordinal = ordinal / most;
    }
    Values indices;
    for (const Overlap& overlap : overlaps) indices.push_back(overlap.tap);
    for (const Overlap& overlap : overlaps) indices.push_back(overlap.block);
    Value value = gather(for_each_sample(columns, columns.rank() - 2 * count, shape), indices,
                         {.checked = false});
    for (const Overlap& overlap : overlaps) value = select(overlap.exists, value, 0);
    return value;
  };
  if (terms.hint() > kMostUnrolled) return sum(term(iota(graph, terms, dtype)), {-1});
  Values values;
  for (std::int64_t n = 0; n < terms.hint(); ++n) {
    values.push_back(term(scalar(graph, dtype, Scalar::of_integer(n))));
  }
  return combine(Function::add, values);
}

// ConvTranspose as it is defined: each cell of the input times the weight is a block of the output.
Value transpose_by_blocks(Value x, Value weight, const WindowSpec& window, const Dims& sizes,
                          std::int64_t groups) {
  const int count = x.rank() - 2;
  const Dim channels = divide_evenly(x.guards(), weight.dim(0), groups);
  // [groups, *taps, M / groups, C / groups], so that a tap's channels lie side by side.
  const Value filters =
      move_axis(move_axis(reshape_axes(weight, 0, 1, {groups, channels}), 2, -1), 1, -1);
  const Dims blocks = dims_between(filters, 0, count + 2);
  const Value products = conv(
      x, reshape(filters, joined({element_count(blocks), channels}, Dims(count, 1))), {}, groups);
  const Value columns = move_axis(reshape_axes(products, 1, 2, blocks), count + 2, 2);
  return merge_axes(overlap_add(columns, window, sizes), 1, 3);
}

// The output cells of one phase, that is with equal positions modulo the stride, use the same
// taps. So a transposed convolution is a plain one with a set of filters for each phase.
// [C, M / groups, *taps] -> [groups * phases * M / groups, C / groups, *taps of a phase]
Value filters_by_phase(Value weight, const WindowSpec& window, std::int64_t groups) {
  const int count = weight.rank() - 2;
  for (int i = count; i-- > 0;) {
    const Dims split = {window.sizes[i] / window.strides[i], window.strides[i]};
    weight = flip(reshape_axes(weight, i + 2, i + 3, split), i + 2);
  }
  weight =
      reshape_axes(weight, 0, 1, {groups, divide_evenly(weight.guards(), weight.dim(0), groups)});
  Axes order = {0};
  for (int i = 0; i < count; ++i) order.push_back(4 + 2 * i);
  order.insert(order.end(), {2, 1});
  for (int i = 0; i < count; ++i) order.push_back(3 + 2 * i);
  return merge_axes(permute(weight, order), 0, 2 + count);
}

// [N, groups * phases * M / groups, *cells] -> [N, M, *(cells * stride)]. With the channels last
// and one axis of cells, that moves nothing.
Value interleave_phases(Value y, const Shape& strides, std::int64_t groups) {
  const int count = y.rank() - 2;
  const Dims phases = to_dims(strides);
  Dims shape = {y.dim(0), floor_div(y.dim(1), element_count(phases))};
  const Value split =
      reshape_axes(y, 1, 2, joined(joined({groups}, phases), {floor_div(shape[1], groups)}));
  Axes order = {0, 1, 2 + count};
  for (int i = 0; i < count; ++i) {
    order.insert(order.end(), {3 + count + i, 2 + i});
    shape.push_back(y.dim(2 + i) * strides[i]);
  }
  return reshape(permute(split, order), std::move(shape));
}

// Whether going by phases, which stores no blocks, multiplies no NaN or infinity by a zero of its
// own making. Phases of unequal length would need zeros in the filters, and the input is padded.
bool suits_phases(Value weight, const WindowSpec& window) {
  for (std::size_t i = 0; i < window.sizes.size(); ++i) {
    const std::int64_t stride = window.strides[i];
    if (window.sizes[i] % stride != 0 || (stride > 1 && window.dilations[i] > 1)) return false;
  }
  if (!is_float(weight.dtype())) return true;
  if (!weight.node().constant) return false;
  const Value largest = reduce(abs(weight), Reduction::max, axis_range(0, weight.rank()));
  return fixed_real(largest) < kInfinity;
}

Value transpose_by_phases(Value x, Value weight, std::optional<Value> bias,
                          const WindowSpec& window, const Dims& sizes, std::int64_t groups) {
  Guards& guards = x.guards();
  const Value filters = filters_by_phase(weight, window, groups);
  // The plain convolution makes just the cells that the output reads from.
  WindowSpec plain{.dilations = window.dilations};
  Dims skipped;
  for (int i = 0; i < x.rank() - 2; ++i) {
    const Dim overhang = (filters.dim(i + 2) - 1) * window.dilations[i];
    const Dim first = guards.min(floor_div(window.pads_before[i], window.strides[i]), overhang);
    const Dim end = ceil_div(window.pads_before[i] + sizes[i], window.strides[i]);
    plain.pads_before.push_back(overhang - first);
    plain.pads_after.push_back(guards.max(end - x.dim(i + 2), 0));
    skipped.push_back(window.pads_before[i] - first * window.strides[i]);
  }
  Value y = conv(x, filters, plain, groups);
  if (bias) {
    // Before the phases are interleaved, it can join the convolution's kernel.
    const Dim& each = weight.dim(1);
    const Dims all = {groups, element_count(to_dims(window.strides)), each};
    const Value spread = broadcast_to(reshape(*bias, {groups, 1, each}), all);
    y = y + along_axis_of(reshape(spread, {y.dim(1)}), 1, y);
  }
  y = interleave_phases(y, window.strides, groups);
  for (int i = 0; i < x.rank() - 2; ++i) {
    y = pad_axis(y, i + 2, -skipped[i], skipped[i] + sizes[i] - y.dim(i + 2));
  }
  return y;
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
  // ConvTransposeWithDynamicPads takes its pads before the bias.
  const bool takes_pads = op.node().domain == kMicrosoftDomain;
  if (takes_pads && op.has_input(2) && auto_pad_of(op) == AutoPad::none) {
    const std::int64_t count = std::ssize(window.sizes);
    require_shape(op.input(2), {count * 2}, "Pads");
    const Dims pads = fixed_shape(op.input(2));
    window.pads_before.assign(pads.begin(), pads.begin() + count);
    window.pads_after.assign(pads.begin() + count, pads.end());
  }
  if (!op.guards().equal(x.dim(1), weight.dim(0))) {
    fail("weight {} takes {} channels, but input {} has {}", shape_text(weight),
         weight.dim(0).hint(), shape_text(x), x.dim(1).hint());
  }
  const Dims sizes = transposed_sizes(op, x, window);
  for (const Dim& size : sizes) {
    if (op.guards().less(size, 0)) fail("its pads remove more than the whole output");
  }
  const std::int64_t groups = op.attribute("group", 1);
  const int bias = takes_pads ? 3 : 2;
  if (suits_phases(weight, window)) {
    return transpose_by_phases(x, weight, op.optional_input(bias), window, sizes, groups);
  }
  return plus_channel_bias(transpose_by_blocks(x, weight, window, sizes, groups), op, bias);
}

Value col2im(OpContext& op) {
  const Value columns = op.input(0, 3);
  const Dims image = fixed_shape(op.input(1));
  require_shape(op.input(2), {std::ssize(image)}, "block_shape");
  Shape block;
  for (const Dim& size : fixed_shape(op.input(2))) block.push_back(op.guards().fix(size));
  const WindowSpec window = stated_window(op, block);
  const int count = static_cast<int>(image.size());
  Dims shape = joined({divide_evenly(op.guards(), columns.dim(1), element_count(to_dims(block)))},
                      to_dims(block));
  for (int i = 0; i < count; ++i) {
    const Dim room =
        image[i] + window.pads_before[i] + window.pads_after[i] - window_reach(window, i);
    if (op.guards().less(room, 0)) fail("block {} does not fit in the image", to_string(block));
    shape.push_back(floor_div(room, window.strides[i]) + 1);
  }
  return overlap_add(reshape_axes(columns, 1, 3, shape), window, image);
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
