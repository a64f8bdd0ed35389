#include "onnx/ops/indexing.h"

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {

Value take_along_axis(Value data, int axis, Value indices, Gather options) {
  bool fits = indices.rank() == data.rank();
  for (int other = 0; fits && other < data.rank(); ++other) {
    fits = other == axis || data.guards().less_equal(indices.dim(other), data.dim(other));
  }
  if (!fits) fail("indices {} do not fit in data {}", shape_text(indices), shape_text(data));
  Layout layout = Layout::dense(data.shape());
  layout.shape = joined(indices.shape(), {data.dim(axis)});
  layout.strides.push_back(std::exchange(layout.strides[axis], 0));
  return gather(view(data, std::move(layout)), {indices}, options);
}

namespace {

Value gather_op(OpContext& op) {
  return take(op.input(0), op.axis(0, op.input(0).rank()), op.input(1));
}

Value gather_elements(OpContext& op) {
  return take_along_axis(op.input(0), op.axis(0, op.input(0).rank()), op.input(1));
}

Value gather_nd(OpContext& op) {
  const Value data = op.input(0);
  const Value tuples = op.input(1);
  const std::int64_t batch_dims = op.attribute("batch_dims", 0);
  const std::int64_t length = tuples.rank() == 0 ? 0 : op.guards().fix(tuples.dim(-1));
  if (batch_dims < 0 || batch_dims >= tuples.rank() || length > data.rank() - batch_dims) {
    fail("indices {} do not suit data {} with {} batch axes", shape_text(tuples), shape_text(data),
         batch_dims);
  }
  const int first = static_cast<int>(batch_dims);
  const int end = first + static_cast<int>(length);

  // [*batch, *the tuples' other axes, *the data's last axes, *the indexed axes]
  const Dims tuple_shape = dims_between(tuples, 0, tuples.rank() - 1);
  const Dims slice_shape = dims_between(data, end, data.rank());
  Value source = data;
  for (int axis = first; axis < end; ++axis) source = move_axis(source, first, -1);
  source = reshape_axes(source, first, first, Dims(tuple_shape.size() - first, 1));
  source = broadcast_to(source,
                        joined(joined(tuple_shape, slice_shape), dims_between(data, first, end)));
  Values indices;
  for (int i = 0; i < length; ++i) {
    indices.push_back(
        reshape(pick(tuples, -1, i), joined(tuple_shape, Dims(slice_shape.size(), 1))));
  }
  return gather(source, std::move(indices));
}

Value reverse_sequence(OpContext& op) {
  const Value x = op.input(0);
  const int time_axis = checked_axis(op.attribute("time_axis", 0), x.rank());
  const int batch_axis = checked_axis(op.attribute("batch_axis", 1), x.rank());
  if (time_axis == batch_axis) fail("time_axis and batch_axis are both {}", time_axis);
  const Value length =
      along_axis_of(checked_below(op.input(1), x.dim(time_axis) + 1), batch_axis, x);
  const Value time = coordinate(op.graph(), x.shape(), time_axis);
  return take_along_axis(x, time_axis, select(less(time, length), length - 1 - time, time));
}

Value tensor_scatter(OpContext& op) {
  const Value cache = op.input(0);
  const Value update = op.input(1, cache.rank());
  const int axis = op.axis(-2, cache.rank());
  if (axis == 0) fail("axis 0 is that of the batch");
  Dims shape = cache.shape();
  shape[axis] = op.guards().min(update.dim(axis), cache.dim(axis));
  require_shape(update, shape, "the update");
  if (op.guards().equal(update.dim(axis), 0)) return cache;
  Values cell;
  for (int i = 0; i < cache.rank(); ++i) cell.push_back(coordinate(op.graph(), update.shape(), i));
  Value& row = cell[axis];
  const bool circular = op.choice<bool>("mode", {{"linear", false}, {"circular", true}});
  if (op.has_input(2)) {
    const Dim spare = cache.dim(axis) - update.dim(axis);
    row = row +
          along_axis_of(circular ? op.input(2) : checked_below(op.input(2), spare + 1), 0, cache);
  }
  if (circular) row = border_cell(row, cache.dim(axis), Border::wrap);
  return scatter(cache, std::move(cell), update);
}

}  // namespace

OpFamily indexing_ops() {
  return {"Indexing",
          {
              {"Gather", 1, gather_op},
              {"GatherElements", 11, gather_elements},
              {"GatherND", 11, gather_nd},
              {"ReverseSequence", 10, reverse_sequence},
              {"TensorScatter", 24, tensor_scatter},
          }};
}

}  // namespace roost::onnx
