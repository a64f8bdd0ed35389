#include <limits>

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

constexpr std::int64_t kLongestWindow = std::numeric_limits<std::int32_t>::max();

template <class List>
void fill_default(List& list, std::size_t count, std::int64_t fallback, std::string_view name) {
  if (list.empty()) list.assign(count, fallback);
  if (list.size() != count)
    fail("{} spatial axes need as many {}, not {}", count, name, list.size());
}

WindowSpec completed(Value x, WindowSpec spec) {
  if (x.rank() < 3) {
    fail("input {} needs a batch axis, a channel axis and a spatial axis", shape_text(x));
  }
  const std::size_t count = x.rank() - 2;
  fill_default(spec.sizes, count, 1, "window sizes");
  fill_default(spec.strides, count, 1, "strides");
  fill_default(spec.dilations, count, 1, "dilations");
  fill_default(spec.pads_before, count, 0, "pads");
  fill_default(spec.pads_after, count, 0, "pads");
  return spec;
}

Window window_over(Value x, const WindowSpec& spec) {
  Guards& guards = x.guards();
  Window window;
  for (std::size_t i = 0; i < spec.sizes.size(); ++i) {
    WindowAxis axis{spec.sizes[i], spec.strides[i], spec.dilations[i], spec.pads_before[i]};
    if (axis.size < 1 || axis.stride < 1 || axis.dilation < 1) {
      fail("window sizes {}, strides {} and dilations {} must be positive", to_string(spec.sizes),
           to_string(spec.strides), to_string(spec.dilations));
    }
    for (const Dim& length :
         Dims{axis.size, axis.stride, axis.dilation, axis.pad, spec.pads_after[i]}) {
      if (length.hint() > kLongestWindow || length.hint() < -kLongestWindow) {
        fail("a window's size, stride, dilation or pad is {}; the limit is {}", length.hint(),
             kLongestWindow);
      }
    }
    const Dim reach = x.dim(static_cast<int>(i) + 2) + axis.pad;
    const Dim room = reach + spec.pads_after[i] - Dim(axis.size - 1) * axis.dilation - 1;
    axis.output = (spec.ceil_mode ? ceil_div(room, axis.stride) : floor_div(room, axis.stride)) + 1;
    if (spec.ceil_mode && guards.less_equal(reach, (axis.output - 1) * axis.stride)) {
      axis.output = axis.output - 1;
    }
    if (guards.less(axis.output, 1)) {
      fail("a window of {} does not fit in input {}", to_string(spec.sizes), shape_text(x));
    }
    window.push_back(std::move(axis));
  }
  return window;
}

Dims channels_last(Value x, const Window& window, const Dim& channels) {
  Dims shape = {x.dim(0)};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  shape.push_back(channels);
  return shape;
}

// How many taps of each window fall in [low, high), along one axis.
Value taps_within(Graph& graph, const WindowAxis& axis, const Dim& low, const Dim& high) {
  const Dims shape = {axis.output, axis.size};
  const Value cell = coordinate(graph, shape, 0) * dim_value(graph, axis.stride) +
                     coordinate(graph, shape, 1) * dim_value(graph, axis.dilation) -
                     dim_value(graph, axis.pad);
  const Value inside = less_equal(dim_value(graph, low), cell) & less(cell, dim_value(graph, high));
  return reduce(cast(inside, DType::int32), Reduction::sum, {1});
}

}  // namespace

Value conv(const Factor& input, const Factor& filters, WindowSpec spec, std::int64_t groups) {
  const Value x = input.values;
  const Value weight = filters.values;
  const DType dtype = dtype_of(input);
  const std::string weight_shape = shape_text(weight);
  const std::string input_shape = shape_text(x);
  if (weight.rank() != x.rank() || dtype_of(filters) != dtype || dtype == DType::boolean) {
    fail("weight {} {} does not suit input {} {}", name_of(weight.dtype()), weight_shape,
         name_of(x.dtype()), input_shape);
  }
  Guards& guards = x.guards();
  spec.sizes.clear();
  for (int axis = 2; axis < x.rank(); ++axis) spec.sizes.push_back(guards.fix(weight.dim(axis)));
  spec = completed(x, std::move(spec));
  const std::int64_t filter_count = guards.fix(weight.dim(0));
  if (groups < 1 || filter_count % groups != 0) {
    fail("weight {} does not divide into {} groups", weight_shape, groups);
  }
  const Dim channels = Dim(guards.fix(weight.dim(1))) * groups;
  if (!guards.equal(x.dim(1), channels)) {
    fail("weight {} takes {} channels, but input {} has {}", weight_shape, channels.hint(),
         input_shape, x.dim(1).hint());
  }
  Window window = window_over(x, spec);
  Dims shape = channels_last(x, window, filter_count);
  const auto last = [](Value part) { return move_axis(part, 1, -1); };
  return move_axis(contract(Conv{{}, std::move(window), groups}, with_parts(input, last),
                            with_parts(filters, last), dtype, std::move(shape)),
                   -1, 1);
}

Value pool(Value x, Reduction reduction, const WindowSpec& spec) {
  Window window = window_over(x, completed(x, spec));
  Dims shape = channels_last(x, window, x.dim(1));
  const DType dtype = reduction == Reduction::argmax ? DType::int64 : x.dtype();
  return move_axis(x.graph().add(Pool{std::move(window), reduction}, {move_axis(x, 1, -1)}, dtype,
                                 std::move(shape)),
                   -1, 1);
}

Value average_pool(Value x, const WindowSpec& spec, bool count_padding) {
  const WindowSpec full = completed(x, spec);
  const Window window = window_over(x, full);
  Graph& graph = x.graph();
  // A narrow type may hold the mean but not the sum.
  const Value wide = widened(x);
  Value count = scalar_like(wide, 1);
  for (std::size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const Dim& size = x.dim(static_cast<int>(i) + 2);
    const bool unpadded = axis.pad == 0 && full.pads_after[i] == 0;
    if (!spec.ceil_mode && (count_padding || unpadded)) {
      count = count * static_cast<double>(axis.size);
      continue;
    }
    Dims shape(window.size() - i, 1);
    shape.front() = axis.output;
    const Value taps = count_padding
                           ? taps_within(graph, axis, -axis.pad, size + full.pads_after[i])
                           : taps_within(graph, axis, 0, size);
    count = count * reshape(cast(taps, wide.dtype()), shape);
  }
  return cast(pool(wide, Reduction::sum, full) / count, x.dtype());
}

}  // namespace roost
