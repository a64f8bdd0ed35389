#include "backends/gpu/restate.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/lanes.h"
#include "backends/gpu/product_form.h"
#include "graph/build.h"

namespace roost::gpu {
namespace {

// Zeros fill the last axis up to a whole number of 16-byte pieces.
Value padded_lines(Value x) {
  const int piece = full_lanes(x.dtype());
  if (x.dim(-1).always_multiple_of(piece)) return x;
  Dims after(x.rank());
  after.back() = ceil_div(x.dim(-1), piece) * piece - x.dim(-1);
  return pad(x, Dims(x.rank()), after, scalar_like(x, 0));
}

// Constants are packed as they are uploaded.
Value right_operand(Value lines) {
  lines = padded_lines(lines);
  return lines.node().constant ? lines : aligned_lines(lines);
}

bool unpacks(Value x, int depth_left) {
  if (is_map(x, Function::cast) &&
      (is_integer(x.input(0).dtype()) || size_of(x.input(0).dtype()) == 1)) {
    return true;
  }
  if (depth_left == 0 || (x.as<Map>() == nullptr && x.as<View>() == nullptr)) return false;
  const Values& inputs = x.node().inputs;
  return std::any_of(inputs.begin(), inputs.end(),
                     [&](Value input) { return unpacks(input, depth_left - 1); });
}

// One row times a matrix that changes is bound by reading that matrix once, as it lies.
Value as_reduction(Value node) {
  const DType dtype = is_narrow_float(node.dtype()) ? DType::float32 : node.dtype();
  const Value terms = cast(node.input(0), dtype) * cast(move_axis(node.input(1), -1, -2), dtype);
  return reshape(cast(reduce(terms, Reduction::sum, {-1}), node.dtype()), node.shape());
}

// [N, H, W, C] -> [N, rows, columns, C * strides], padded with zeros to whole 16-byte pieces.
Value space_to_depth(Value x, const Window& window, const Dims& cells, const Dims& pads) {
  Graph& graph = x.graph();
  const std::int64_t block = window[0].stride * window[1].stride;
  const Dim used = x.dim(3) * block;
  const int piece = full_lanes(x.dtype());
  const Dims shape = {x.dim(0), cells[0], cells[1], ceil_div(used, piece) * piece};
  const auto number = [&](const Dim& dim) { return cast(dim_value(graph, dim), DType::int32); };
  const Value depth = iota(graph, shape[3], DType::int32);
  const Value within = map(Function::rem, depth, number(block));
  const Values shifts = {within / number(window[1].stride),
                         map(Function::rem, within, number(window[1].stride))};
  Values indices;
  Value inside = less(depth, number(used));
  for (const int axis : {0, 1}) {
    const Dims along = axis == 0 ? Dims{cells[0], 1, 1} : Dims{cells[1], 1};
    const Value cell = coordinate(graph, along, 0, DType::int32) * number(window[axis].stride) +
                       shifts[axis] - number(pads[axis]);
    inside = inside & less_equal(0, cell) & less(cell, number(x.dim(axis + 1)));
    indices.push_back(cell);
  }
  indices.push_back(depth / number(block));
  Dims spread = shape;
  spread.insert(spread.end(), x.shape().begin() + 1, x.shape().end());
  const Value images = broadcast_to(unsqueeze(unsqueeze(unsqueeze(x, 1), 1), 1), spread);
  return copy(select(inside, gather(images, indices, {.checked = false}), 0));
}

// An image's few channels would waste the tensor cores. Folding the strides into them, and then
// each row of the window, which is contiguous, gives long lines and few taps.
Value fold_window_into_channels(Value node, const Window& window) {
  const Dims taps = {ceil_div(window[0].size, window[0].stride),
                     ceil_div(window[1].size, window[1].stride)};
  const Dims cells = {window[0].output + taps[0] - 1, window[1].output + taps[1] - 1};
  const Value x = space_to_depth(node.input(0), window, cells, {window[0].pad, window[1].pad});
  const Value weight = space_to_depth(node.input(1), window, taps, {0, 0});
  const Dim line = x.dim(3) * taps[1];
  Layout overlapping = Layout::dense(x.shape());
  overlapping.shape[2] = window[1].output;
  overlapping.shape[3] = line;
  const Conv conv{
      {{.size = taps[0].hint(), .output = window[0].output}, {.output = window[1].output}}};
  return node.graph().add(
      conv, {view(x, std::move(overlapping)), reshape(weight, {weight.dim(0), taps[0], 1, line})},
      node.dtype(), node.shape());
}

}  // namespace

Value copy(Value x) { return map(Function::copy, x); }

Value with_inputs(Value node, Values inputs) {
  return node.graph().add(node.node().op, std::move(inputs), node.dtype(), node.shape());
}

bool has_work(Value node) {
  const Values& inputs = node.node().inputs;
  const auto is_empty = [](Value x) { return product(x.shape()).hint() == 0; };
  return !node.node().constant && !is_empty(node) &&
         std::none_of(inputs.begin(), inputs.end(), is_empty);
}

// Axes that only repeat the data stay views.
Value aligned_lines(Value x) {
  const Layout layout = layout_of(x);
  if (has_aligned_lines(layout, x.dtype())) return x;
  Value distinct = x;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    if (layout.strides[axis] == 0) distinct = slice(distinct, axis, 0, 1);
  }
  return broadcast_to(copy(distinct), x.shape());
}

bool reads_packed_operand(Value matmul) {
  constexpr int kFewRows = 16;
  constexpr int kDeepestSearch = 6;
  const Value b = matmul.input(1);
  return is_float(b.dtype()) && !b.node().constant && unpacks(b, kDeepestSearch) &&
         matmul.guards().less_equal(matmul.dim(-2), kFewRows);
}

std::optional<Value> adapt_matmul(Value node, bool tensor_cores) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!b.node().constant && node.guards().equal(a.dim(-2), 1)) return as_reduction(node);
  if (!tensor_cores || reads_packed_operand(node)) return std::nullopt;
  return with_inputs(node, {aligned_lines(padded_lines(a)),
                            move_axis(right_operand(move_axis(b, -1, -2)), -1, -2)});
}

std::optional<Value> adapt_conv(Value node, const Conv& conv, bool tensor_cores) {
  constexpr std::int64_t kFewChannels = 4;
  const Value x = node.input(0);
  const Value weight = node.input(1);
  if (is_depthwise(conv, weight.shape())) {
    return with_inputs(
        node, {layout_of(x).strides.back() == 1 ? x : copy(x),
               weight.node().constant ? move_axis(copy(move_axis(weight, 0, -1)), -1, 0) : weight});
  }
  const bool whole_pieces = weight.dim(-1).always_multiple_of(full_lanes(x.dtype()));
  if (!tensor_cores || (conv.groups > 1 && !whole_pieces)) {
    return with_inputs(node, {x, weight.node().constant ? copy(weight) : weight});
  }
  const Window& window = conv.window;
  if (conv.groups == 1 && x.dim(-1).is_constant() && x.dim(-1).hint() <= kFewChannels &&
      window.size() == 2 && std::all_of(window.begin(), window.end(), [](const WindowAxis& axis) {
        return axis.dilation == 1 && axis.stride <= axis.size;
      })) {
    return fold_window_into_channels(node, window);
  }
  const Value filters = padded_lines(weight);
  return with_inputs(
      node, {aligned_lines(padded_lines(x)),
             filters.node().constant || layout_of(filters).is_dense() ? filters : copy(filters)});
}

// Channels-first planes are pooled as one-channel images, so that threads follow their rows.
std::optional<Value> adapt_pool(Value node) {
  const Value planes = move_axis(node.input(0), -1, 1);
  if (layout_of(node.input(0)).is_dense() || !layout_of(planes).is_dense()) return std::nullopt;
  const auto one_channel = [](Dims shape) {
    shape.front() = shape.front() * std::exchange(shape.back(), 1);
    return shape;
  };
  const Value pooled =
      node.graph().add(node.node().op, {reshape(planes, one_channel(node.input(0).shape()))},
                       node.dtype(), one_channel(node.shape()));
  Dims shape = node.shape();
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return move_axis(reshape(pooled, shape), 1, -1);
}

// A kernel's parameters and its compile time are bounded.
Value concat_in_groups(const Values& parts, int axis) {
  constexpr std::int64_t kMostParts = 16;
  if (std::ssize(parts) <= kMostParts) return concat(parts, axis);
  Values groups;
  for (std::int64_t first = 0; first < std::ssize(parts); first += kMostParts) {
    const auto last = parts.begin() + std::min(first + kMostParts, std::ssize(parts));
    groups.push_back(concat({parts.begin() + first, last}, axis));
  }
  return concat_in_groups(groups, axis);
}

}  // namespace roost::gpu
