#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

// Rounds down. The halves of each integer are summed apart, so that no sum overflows.
template <class Sum>
Value integer_mean(Value data, Value updates, Value counts, Sum sum_of) {
  const double bias = is_signed_integer(data.dtype()) ? 0x1p63 : 0;
  const Value unit = scalar(data.graph(), DType::uint64, Scalar::of_integer(std::int64_t{1} << 32));
  const Value offset = scalar_like(unit, bias / 0x1p32) * unit;
  const Value own = cast(data, DType::uint64) + offset;
  const Value others = cast(updates, DType::uint64) + offset;
  const Value high = sum_of(own / unit, others / unit);
  const Value low = sum_of(rem(own, unit), rem(others, unit));
  return high / counts * unit + (rem(high, counts) * unit + low) / counts - offset;
}

// The data's own element counts as one of those that are averaged.
Value scatter_mean(Value data, const Values& indices, Value updates) {
  if (data.dtype() == DType::boolean || updates.dtype() != data.dtype()) {
    fail("cannot average {} and {}", name_of(data.dtype()), name_of(updates.dtype()));
  }
  const auto sum_of = [&](Value own, Value others) {
    return scatter(own, indices, others, {Reduction::sum});
  };
  const auto ones = [](Value like) { return filled(like.graph(), like.shape(), DType::uint64, 1); };
  const Value counts = sum_of(ones(data), ones(updates));
  if (!is_float(data.dtype())) {
    return cast(integer_mean(data, updates, counts, sum_of), data.dtype());
  }
  const Value sums = sum_of(widen(data), widen(updates));
  return cast(sums / cast(counts, sums.dtype()), data.dtype());
}

Value scatter_with_reduction(const OpContext& op, Values indices, Value updates) {
  const Value data = op.input(0);
  const bool logical = data.dtype() == DType::boolean;
  const auto reduction = op.choice<std::optional<Reduction>>(
      "reduction", {{"none", std::nullopt},
                    {"add", logical ? Reduction::max : Reduction::sum},
                    {"mul", logical ? Reduction::min : Reduction::product},
                    {"max", Reduction::max},
                    {"min", Reduction::min},
                    {"mean", Reduction::mean}});
  if (reduction == Reduction::mean) return scatter_mean(data, indices, updates);
  return scatter(data, std::move(indices), updates, {reduction});
}

Value scatter_elements(OpContext& op) {
  const Value data = op.input(0);
  const Value given = op.input(1, data.rank());
  const int axis = op.axis(0, data.rank());
  require_shape(op.input(2), given.shape(), "updates");
  Values indices;
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis && op.guards().less(data.dim(other), given.dim(other))) {
      fail("indices {} do not fit in data {}", shape_text(given), shape_text(data));
    }
    indices.push_back(other == axis ? given : coordinate(op.graph(), given.shape(), other));
  }
  return scatter_with_reduction(op, std::move(indices), op.input(2));
}

Value scatter_nd(OpContext& op) {
  const Value data = op.input(0);
  const Value tuples = op.input(1);
  if (tuples.rank() == 0 || op.guards().fix(tuples.dim(-1)) > data.rank()) {
    fail("indices {} do not suit data {}", shape_text(tuples), shape_text(data));
  }
  const auto length = static_cast<int>(tuples.dim(-1).hint());
  const Dims tuple_shape = dims_between(tuples, 0, tuples.rank() - 1);
  const Dims slice_shape = dims_between(data, length, data.rank());
  require_shape(op.input(2), joined(tuple_shape, slice_shape), "updates");
  const Dims index_shape = joined(tuple_shape, Dims(slice_shape.size(), 1));
  Values indices;
  for (int axis = 0; axis < data.rank(); ++axis) {
    indices.push_back(axis < length ? reshape(pick(tuples, -1, axis), index_shape)
                                    : coordinate(op.graph(), slice_shape, axis - length));
  }
  return scatter_with_reduction(op, std::move(indices), op.input(2));
}

Dims unpooled_shape(const OpContext& op, Value x) {
  const WindowSpec window = window_over(op, x, op.attribute<Ints>("kernel_shape"));
  if (op.has_input(2)) {
    require_shape(op.input(2), {x.rank()}, "output_shape");
    return fixed_shape(op.input(2));
  }
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    shape[axis + 2] = (x.dim(axis + 2) - 1) * window.strides[axis] + window.sizes[axis] -
                      window.pads_before[axis] - window.pads_after[axis];
  }
  return shape;
}

// Positions count the elements of the whole result, and never from its end.
Value max_unpool(OpContext& op) {
  const Value x = op.input(0);
  const Value given = op.input(1);
  require_shape(given, x.shape(), "the indices");
  const Dims shape = unpooled_shape(op, x);
  const Dim size = element_count(shape);

  const Value zeros = reshape(filled(op.graph(), shape, x.dtype(), 0), {size});
  return reshape(scatter(zeros, {checked_below(given, size)}, x), shape);
}

}  // namespace

OpFamily scatter_ops() {
  constexpr std::string_view kNote = "On a GPU, updates of one element arrive in no fixed order.";
  return {"Scatters",
          {
              {"MaxUnpool", 9, max_unpool, kNote},
              {"Scatter", 9, scatter_elements, kNote},
              {"ScatterElements", 11, scatter_elements, kNote},
              {"ScatterND", 11, scatter_nd, kNote},
          }};
}

}  // namespace roost::onnx
