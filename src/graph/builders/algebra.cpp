#include <algorithm>

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

Dims with_matrix(Dims batch, const Dim& rows, const Dim& columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Dims batch_of(Value x) { return {x.shape().begin(), x.shape().end() - 2}; }

Dim depth_of(const Factor& x, int axis) {
  return x.values.dim(axis) * (x.format ? x.format->codes_per_element() : 1);
}

// Rounds toward zero. The sum need not fit in the type, so narrow integers are summed in 64 bits,
// and 64-bit ones are divided first, with their remainders summed apart.
Value integer_mean(Value x, const Axes& axes, bool keep_dims) {
  Dim terms = 1;
  for (const int axis : axes) terms = terms * x.dim(axis);
  const Value wide = cast(x, is_signed_integer(x.dtype()) ? DType::int64 : DType::uint64);
  const Value count = cast(dim_value(x.graph(), terms), wide.dtype());
  const auto sum = [&](Value part) { return reduce(part, Reduction::sum, axes, keep_dims); };
  if (wide != x) return cast(sum(wide) / count, x.dtype());

  const Value remainders = sum(map(Function::rem, x, count));
  const Value whole = sum(x / count) + remainders / count;
  const Value rest = map(Function::rem, remainders, count);
  return select(less(whole, 0) & less(0, rest), whole + 1,
                select(less(0, whole) & less(rest, 0), whole - 1, whole));
}

}  // namespace

Value reduce(Value x, Reduction reduction, Axes axes, bool keep_dims) {
  for (int& axis : axes) axis = checked_axis(axis, x.rank());
  std::sort(axes.begin(), axes.end());
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  const bool finds = reduction == Reduction::argmax || reduction == Reduction::argmin;
  if (x.dtype() == DType::boolean && reduction < Reduction::max) {
    fail("{} does not take bool", name_of(reduction));
  }
  if (axes.empty()) {
    return finds ? broadcast_to(dim_value(x.graph(), 0), x.shape()) : x;
  }
  if (reduction == Reduction::mean && is_integer(x.dtype())) {
    return integer_mean(x, axes, keep_dims);
  }

  Axes order;
  Dims shape;
  Dims kept_shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::binary_search(axes.begin(), axes.end(), axis)) {
      if (finds && x.dim(axis).hint() == 0) fail("{} of an empty axis", name_of(reduction));
      kept_shape[axis] = 1;
    } else {
      order.push_back(axis);
      shape.push_back(x.dim(axis));
    }
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const Value result =
      x.graph().add(Reduce{reduction, static_cast<int>(axes.size())}, {permute(x, order)},
                    finds ? DType::int64 : x.dtype(), std::move(shape));
  return keep_dims ? reshape(result, std::move(kept_shape)) : result;
}

Value matmul(const Factor& a, const Factor& b) {
  const Value left = a.values;
  const Value right = b.values;
  const DType dtype = dtype_of(a);
  const bool suit = b.scales ? is_float(dtype) : dtype == dtype_of(b) && dtype != DType::boolean;
  if (left.rank() == 0 || right.rank() == 0 || !suit ||
      !left.guards().equal(depth_of(a, -1), depth_of(b, right.rank() == 1 ? 0 : -2))) {
    fail("cannot multiply {} {} by {} {}", name_of(left.dtype()), shape_text(left),
         name_of(right.dtype()), shape_text(right));
  }
  if (left.rank() == 1) {
    const Factor row = with_parts(a, [](Value x) { return unsqueeze(x, 0); });
    return squeeze(matmul(row, b), right.rank() == 1 ? -1 : -2);
  }
  if (right.rank() == 1) {
    return squeeze(matmul(a, with_parts(b, [](Value x) { return unsqueeze(x, 1); })), -1);
  }
  if (is_integer(dtype) && dtype != accumulator_for(dtype)) {
    return cast(matmul(quantized(left), quantized(right)), dtype);
  }

  const Dims batch = broadcast_shapes(left.guards(), batch_of(left), batch_of(right));
  const Dims shape = with_matrix(batch, left.dim(-2), right.dim(-1));
  if (!batch.empty() && element_count(batch_of(right)) == 1) {
    // One matrix for the whole batch: that is one GEMM, with more rows.
    const auto as_matrix = [](Value x) {
      return reshape(x, {element_count(batch_of(x)) * x.dim(-2), x.dim(-1)});
    };
    return reshape(matmul(with_parts(a, as_matrix), with_parts(b, as_matrix)), shape);
  }
  // The depth gets the spelling of `b`, which is more often a constant.
  const auto left_part = [&](Value x) {
    return broadcast_to(
        x, with_matrix(batch, x.dim(-2), a.is_blocked() ? x.dim(-1) : depth_of(b, -2)));
  };
  const auto right_part = [&](Value x) {
    return broadcast_to(x, with_matrix(batch, x.dim(-2), x.dim(-1)));
  };
  return contract(MatMul{}, with_parts(a, left_part), with_parts(b, right_part), dtype, shape);
}

}  // namespace roost
