#include "onnx/ops/slicing.h"

#include <algorithm>
#include <limits>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {

Values split(Value x, int axis, const Dims& sizes) {
  Guards& guards = x.guards();
  Dim total;
  bool negative = false;
  for (const Dim& size : sizes) {
    total = total + size;
    negative = negative || guards.less(size, 0);
  }
  if (negative || !guards.equal(total, x.dim(axis))) {
    fail("sizes {} do not make up axis {} of {}", to_string(hints(sizes)), axis, shape_text(x));
  }
  Values parts;
  Dim start;
  for (const Dim& size : sizes) {
    parts.push_back(slice(x, axis, start, size));
    start = start + size;
  }
  return parts;
}

namespace {

// Beyond any size, yet far enough from the limits of int64 for sums and negation.
constexpr std::int64_t kBeyond = std::int64_t{1} << 60;

// Counts a negative position from the end, and clamps it to [low, high].
Dim slice_bound(Guards& guards, Dim position, const Dim& size, const Dim& low, const Dim& high) {
  if (position.is_constant() && position.hint() >= kBeyond) return high;
  if (position.is_constant() && position.hint() <= -kBeyond) return low;
  if (guards.less(position, 0)) position = position + size;
  return guards.min(guards.max(position, low), high);
}

Value slice_axis(Value x, int axis, const Dim& start, const Dim& end, Dim step) {
  Guards& guards = x.guards();
  // No tensor is as long as such a step, and a stride times it would overflow.
  const bool one_step = step.hint() >= kBeyond || step.hint() <= -kBeyond;
  if (one_step) step = guards.fix(step) > 0 ? 1 : -1;
  const bool forward = guards.less(0, step);
  if (!forward && !guards.less(step, 0)) fail("a step is 0");
  const Dim& size = x.dim(axis);
  if (guards.equal(size, 0)) return x;
  const Dim high = forward ? size : size - 1;
  const Dim first = slice_bound(guards, start, size, 0, high);
  // Exporters write the largest integer for "to the end" in both directions, as onnxruntime reads
  // it.
  const bool to_start = !forward && (end == std::numeric_limits<std::int64_t>::max() ||
                                     end == std::numeric_limits<std::int32_t>::max());
  const Dim stop = to_start ? -1 : slice_bound(guards, end, size, forward ? 0 : -1, high);
  const Dim distance = guards.max(forward ? stop - first : first - stop, 0);
  if (one_step) return slice(x, axis, first, guards.less(0, distance) ? 1 : 0);
  const Dim count = ceil_div(distance, forward ? step : -step);
  if (step.is_constant() || count == 0) return slice(x, axis, first, count, step.hint());
  Layout layout = Layout::dense(x.shape());
  layout.shape[axis] = count;
  layout.offset = first * layout.strides[axis];
  layout.strides[axis] = layout.strides[axis] * step;
  return view(x, std::move(layout));
}

Value slice_op(OpContext& op) {
  const Dims starts = op.moved_list("starts", 1, 10);
  if (!op.has_input(1) && !op.has_attribute("starts")) fail("it has no starts");
  const Dims ends = op.moved_list("ends", 2, 10);
  const Dims axes = op.moved_list("axes", 3, 10);
  return slice_axes(op.input(0), starts, ends, axes, op.moved_list("steps", 4, 10));
}

Values split_op(OpContext& op) {
  const Value x = op.input(0);
  const int axis = op.axis(0, x.rank());
  const int count = op.output_count();
  Dims sizes = op.moved_list("split", 1, 13);
  if (op.attribute("num_outputs", count) != count ||
      (!sizes.empty() && std::ssize(sizes) != count)) {
    fail("the number of parts is not that of its {} outputs", count);
  }
  if (sizes.empty() && op.opset() < 18) {
    sizes.assign(count, divide_evenly(op.guards(), x.dim(axis), count));
  } else if (sizes.empty()) {
    const Dim part = ceil_div(x.dim(axis), count);
    for (Dim left = x.dim(axis); std::ssize(sizes) < count; left = left - sizes.back()) {
      sizes.push_back(op.guards().min(left, part));
    }
  }
  return split(x, axis, sizes);
}

Value concat_op(OpContext& op) {
  const Values parts = op.inputs();
  return concat(parts, checked_axis(op.attribute<std::int64_t>("axis"), parts.front().rank()));
}

}  // namespace

Value slice_axes(Value x, const Dims& starts, const Dims& ends, const Dims& listed_axes,
                 Dims steps) {
  Axes axes = checked_axes(x.guards(), listed_axes, x.rank());
  if (axes.empty()) axes = axis_range(0, std::min(static_cast<int>(starts.size()), x.rank()));
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    fail("{} starts, {} ends, {} axes and {} steps do not pair up", starts.size(), ends.size(),
         axes.size(), steps.size());
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  }
  return x;
}

OpFamily slicing_ops() {
  return {"Slicing and joining",
          {
              {"Concat", 4, concat_op},
              {"Slice", 1, slice_op},
              {"Split", 2, split_op},
          }};
}

}  // namespace roost::onnx
