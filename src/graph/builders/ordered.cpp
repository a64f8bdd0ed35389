// The ops whose every element depends on its whole row.
#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

Value along_axis(Op op, Value x, int axis, DType dtype) {
  const Value rows = move_axis(x, axis, -1);
  return move_axis(x.graph().add(std::move(op), {rows}, dtype, rows.shape()), -1, axis);
}

}  // namespace

Value scan(Value x, Reduction reduction, int axis) {
  const bool is_arithmetic = reduction == Reduction::sum || reduction == Reduction::product;
  const bool is_extreme = reduction == Reduction::max || reduction == Reduction::min;
  if (!is_extreme && (!is_arithmetic || x.dtype() == DType::boolean)) {
    fail("there is no running {} of {}", name_of(reduction), name_of(x.dtype()));
  }
  return along_axis(Scan{reduction}, x, axis, x.dtype());
}

Value sort_positions(Value x, int axis, Sort options) {
  return along_axis(options, x, axis, DType::int64);
}

}  // namespace roost
