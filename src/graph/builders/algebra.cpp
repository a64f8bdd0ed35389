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

Value matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0 || a.dtype() != b.dtype() || a.dtype() == DType::boolean ||
      !a.guards().equal(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2))) {
    fail("cannot multiply {} {} by {} {}", name_of(a.dtype()), shape_text(a), name_of(b.dtype()),
         shape_text(b));
  }
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), b.rank() == 1 ? -1 : -2);
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (is_integer(a.dtype()) && size_of(a.dtype()) < 4) {
    return cast(matmul(cast(a, DType::int32), cast(b, DType::int32)), a.dtype());
  }

  const Dims batch = broadcast_shapes(a.guards(), batch_of(a), batch_of(b));
  const Dim& depth = b.dim(-2);
  Dims shape = with_matrix(batch, a.dim(-2), b.dim(-1));
  if (!batch.empty() && product(batch_of(b)) == 1) {
    // One matrix for the whole batch: that is one product, with more rows.
    const Dim rows = product(batch_of(a)) * a.dim(-2);
    return reshape(matmul(reshape(a, {rows, depth}), reshape(b, {depth, b.dim(-1)})), shape);
  }
  return a.graph().add(MatMul{},
                       {broadcast_to(a, with_matrix(batch, a.dim(-2), depth)),
                        broadcast_to(b, with_matrix(batch, depth, b.dim(-1)))},
                       a.dtype(), std::move(shape));
}

}  // namespace roost
