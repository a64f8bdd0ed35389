#include <algorithm>

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

void append(Dims& to, std::span<const Dim> more) { to.insert(to.end(), more.begin(), more.end()); }

// An index as a cell in [0, extent). Only a gather can raise the fault, so one reads a zero there.
Value checked_cell(Value index, const Dim& extent) {
  Graph& graph = index.graph();
  if (under_view(index) == iota(graph, extent)) return index;
  const Value zero = take(broadcast_to(scalar(graph, DType::int64, {}), {extent}), 0, index);
  const Value given = cast(index, DType::int64);
  const Value cell = select(less(given, 0), given + dim_value(graph, extent), given);
  return clamp(cell, zero, dim_value(graph, extent - 1));
}

}  // namespace

Value gather(Value data, Values indices, Gather options) {
  if (indices.empty()) return data;
  if (std::ssize(indices) > data.rank()) {
    fail("{} indices are too many for {}", indices.size(), shape_text(data));
  }
  Dims shape(data.shape().begin(), data.shape().end() - std::ssize(indices));
  if (element_count(shape).hint() != 0 && element_count(data.shape()).hint() == 0) {
    fail("an index is out of range: the data is empty");
  }
  for (Value& index : indices) {
    if (!is_integer(index.dtype()))
      fail("indices must be integers, not {}", name_of(index.dtype()));
    const bool as_is = index.dtype() == DType::int32;
    index = broadcast_to(as_is ? index : cast(index, DType::int64), shape);
  }
  indices.insert(indices.begin(), data);
  return data.graph().add(options, std::move(indices), data.dtype(), std::move(shape));
}

Value take(Value data, int axis, Value indices, Gather options) {
  axis = checked_axis(axis, data.rank());
  const Layout source = Layout::dense(data.shape());
  const Layout after = source.axes(axis + 1, data.rank());
  Layout layout = source.axes(0, axis);
  append(layout.shape, indices.shape());
  layout.strides.resize(layout.shape.size());
  append(layout.shape, after.shape);
  append(layout.strides, after.strides);

  // One index that is known to be in range is just a view.
  const Dim& extent = data.dim(axis);
  if (const std::optional<Dims> known = known_dims(indices); known && known->size() == 1) {
    Guards& guards = data.guards();
    Dim cell = known->front();
    if (options.checked && options.from_end && guards.less(cell, 0)) cell = cell + extent;
    if (guards.less_equal(0, cell) && guards.less(cell, extent)) {
      layout.offset = cell * source.strides[axis];
      return view(data, std::move(layout));
    }
  }

  layout.shape.push_back(extent);
  layout.strides.push_back(source.strides[axis]);
  Dims index_shape = indices.shape();
  index_shape.resize(indices.rank() + after.rank(), 1);
  return gather(view(data, std::move(layout)), {reshape(indices, index_shape)}, options);
}

Value index(Value data, Values indices, Gather options) {
  if (std::ssize(indices) != data.rank()) {
    fail("{} needs {} indices, not {}", shape_text(data), data.rank(), indices.size());
  }
  Dims shape;
  for (const Value one : indices) shape = broadcast_shapes(data.guards(), shape, one.shape());
  append(shape, data.shape());
  return gather(broadcast_to(data, shape), std::move(indices), options);
}

Value scatter(Value base, Values indices, Value updates, Scatter options) {
  if (std::ssize(indices) != base.rank()) {
    fail("{} needs {} indices, not {}", shape_text(base), base.rank(), indices.size());
  }
  if (updates.dtype() != base.dtype()) {
    fail("cannot put {} updates into {}", name_of(updates.dtype()), name_of(base.dtype()));
  }
  if (options.reduction && *options.reduction < Reduction::max && base.dtype() == DType::boolean) {
    fail("{} does not take bool", name_of(*options.reduction));
  }
  Graph& graph = base.graph();
  if (graph.guards().equal(element_count(updates.shape()), 0)) return base;
  if (options.reduction && size_of(base.dtype()) < 4) {
    // Narrow floats round once, and not after every update.
    const DType wide = is_float(base.dtype()) ? DType::float32 : DType::int32;
    return cast(scatter(cast(base, wide), std::move(indices), cast(updates, wide), options),
                base.dtype());
  }

  Value position = dim_value(graph, 0);
  for (int axis = 0; axis < base.rank(); ++axis) {
    const Value cell = checked_cell(indices[axis], base.dim(axis));
    position = axis == 0 ? cell : position * dim_value(graph, base.dim(axis)) + cell;
  }
  return graph.add(options, {base, updates, broadcast_to(position, updates.shape())}, base.dtype(),
                   base.shape());
}

Value concat(Values parts, int axis) {
  if (parts.empty()) fail("there is nothing to concatenate");
  const Value first = parts.front();
  axis = checked_axis(axis, first.rank());
  Dims shape = first.shape();
  Dims lengths;
  for (Value& part : parts) {
    bool fits = part.dtype() == first.dtype() && part.rank() == first.rank();
    for (int other = 0; fits && other < first.rank(); ++other) {
      fits = other == axis || first.guards().equal(part.dim(other), shape[other]);
    }
    if (!fits) {
      fail("cannot concatenate {} {} and {} {} along axis {}", name_of(first.dtype()),
           shape_text(first), name_of(part.dtype()), shape_text(part), axis);
    }
    shape[axis] = part.dim(axis);
    part = broadcast_to(part, shape);
    lengths.push_back(part.dim(axis));
  }
  std::erase_if(parts, [&](Value part) { return part.dim(axis) == 0; });
  if (parts.size() <= 1) return parts.empty() ? first : parts.front();
  shape[axis] = sum_of(lengths);
  return first.graph().add(Concat{axis}, std::move(parts), first.dtype(), std::move(shape));
}

Value pad(Value x, const Dims& before, const Dims& after, Value fill) {
  if (std::ssize(before) != x.rank() || std::ssize(after) != x.rank()) {
    fail("{} needs {} pads on each side, not {} and {}", shape_text(x), x.rank(), before.size(),
         after.size());
  }
  Graph& graph = x.graph();
  Layout layout = Layout::dense(x.shape());
  Axes padded;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    padded.push_back(axis);
    layout.shape.push_back(x.dim(axis));
    layout.strides.push_back(std::exchange(layout.strides[axis], 0));
    layout.shape[axis] = before[axis] + x.dim(axis) + after[axis];
    if (graph.guards().less(layout.shape[axis], 0)) {
      fail("pads {} and {} remove more than all of {}", to_string(hints(before)),
           to_string(hints(after)), shape_text(x));
    }
  }
  if (padded.empty()) return x;
  const Dims shape = layout.axes(0, x.rank()).shape;
  fill = broadcast_to(reshape(fill, {}), shape);
  if (element_count(x.shape()).hint() == 0) return fill;

  Values cells;
  std::optional<Value> inside;
  for (const int axis : padded) {
    const Value cell = coordinate(graph, shape, axis) - dim_value(graph, before[axis]);
    const Value within = less_equal(0, cell) & less(cell, dim_value(graph, x.dim(axis)));
    inside = inside ? *inside & within : within;
    cells.push_back(cell);
  }
  return select(inside.value(), gather(view(x, std::move(layout)), cells, {.checked = false}),
                fill);
}

}  // namespace roost
