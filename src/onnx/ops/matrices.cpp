#include "onnx/ops/matrices.h"

#include "onnx/ops/common.h"
#include "onnx/ops/einsum.h"
#include "onnx/ops/families.h"
#include "onnx/ops/indexing.h"

namespace roost::onnx {

Value gemm(OpContext& op) {
  Value a = op.opset() >= 29 ? op.input(0) : op.input(0, 2);
  Value b = op.input(1, 2);
  if (op.attribute("transA", 0) != 0 && a.rank() > 1) a = move_axis(a, -1, -2);
  if (op.attribute("transB", 0) != 0) b = move_axis(b, -1, -2);
  const double alpha = op.attribute("alpha", 1.0F);
  const double beta = op.has_input(2) ? op.attribute("beta", 1.0F) : 0;
  // Integers and narrow floats cannot hold every factor, and are rounded once, at the end.
  const bool widens = alpha != 1 || (beta != 0 && beta != 1);
  const auto term = [&](Value x, double factor) { return scaled(widens ? widen(x) : x, factor); };
  Value y = term(matmul(a, b), alpha);
  if (beta != 0) y = y + broadcast_to(term(op.input(2), beta), y.shape());
  return cast(y, a.dtype());
}

namespace {

Value matmul_op(OpContext& op) { return matmul(op.input(0), op.input(1)); }

// With few selections it gathers their matrices, and with many it multiplies by every matrix.
Value grouped_matmul(OpContext& op) {
  const Value x = op.input(0, 2);
  const Value weights =
      op.attribute("transB", 0) != 0 ? move_axis(op.input(1, 3), 1, 2) : op.input(1, 3);
  const Value groups = op.input(2, 2);
  require_shape(groups, {x.dim(0), groups.dim(1)}, "group_indices");
  const Dims shape = joined(groups.shape(), {weights.dim(2)});
  const Value y = op.guards().less_equal(element_count(groups.shape()), weights.dim(0))
                      ? squeeze(matmul(reshape_axes(x, 1, 1, {1, 1}), take(weights, 0, groups)), 2)
                      : take_along_axis(move_axis(matmul(x, weights), 0, 1), 1,
                                        broadcast_to(unsqueeze(groups, 2), shape));
  return op.has_input(3) ? y + broadcast_to(take(op.input(3, 2), 0, groups), shape) : y;
}

// Gaussian elimination with partial pivoting. Each step leaves a matrix that is one smaller.
Value determinant(OpContext& op) {
  Value x = widen(op.input(0));
  const Dims batch = dims_between(x, 0, x.rank() - 2);
  require_shape(x, joined(batch, {x.dim(-1), x.dim(-1)}), "a square input");
  const int row_axis = x.rank() - 2;
  Value result = filled(op.graph(), joined(batch, {1, 1}), x.dtype(), 1);
  for (std::int64_t size = unrolled_count(op.guards(), x.dim(-1)); size > 0; --size) {
    const Value best = reduce(abs(slice(x, -1, 0, 1)), Reduction::argmax, {row_axis}, true);
    const Value pivot_row =
        take_along_axis(x, row_axis, broadcast_to(best, joined(batch, {1, size})));
    const Value pivot = slice(pivot_row, -1, 0, 1);
    result = result * select(equal(best, 0), pivot, -pivot);
    const Value swapped = select(equal(coordinate(op.graph(), x.shape(), row_axis), best),
                                 slice(x, row_axis, 0, 1), x);
    const Value rest = slice(swapped, row_axis, 1, size - 1);
    const Value factors = select(equal(pivot, 0), 0, slice(rest, -1, 0, 1) / pivot);
    x = slice(rest - factors * pivot_row, -1, 1, size - 1);
  }
  return cast(reshape(result, batch), op.input(0).dtype());
}

Value einsum_op(OpContext& op) {
  return einsum(op.attribute<std::string>("equation"), op.inputs());
}

}  // namespace

// Not as a GEMM, in which the distance of two near points would cancel. The sum runs down columns,
// which fills the vectors even where K is small.
Value squared_distances(Value a, Value b) {
  const Value gaps = unsqueeze(a, 2) - map(Function::copy, move_axis(b, 0, 1));
  return sum(gaps * gaps, {1});
}

OpFamily matrix_ops() {
  return {"Matrices",
          {
              {"Det", 11, determinant, kUnrolledNote},
              {"Einsum", 12, einsum_op, "Operands are contracted from left to right."},
              {"Gemm", 7, gemm},
              {"GroupedMatMul", 29, grouped_matmul},
              {"MatMul", 1, matmul_op},
          }};
}

}  // namespace roost::onnx
