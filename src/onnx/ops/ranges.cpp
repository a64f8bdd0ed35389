#include "onnx/ops/ranges.h"

#include "onnx/ops/common.h"

namespace roost::onnx {

Value is_within(Value cell, const Dim& size) {
  return less_equal(0, cell) & less(cell, dim_like(cell, size));
}

Value never_from_end(Value indices, const Dim& size) {
  const Value wide = is_integer(indices.dtype()) ? cast(indices, DType::int64) : indices;
  return select(less(wide, 0), dim_value(wide.graph(), size), wide);
}

// Only a gather can raise the fault, so each number is looked up.
Value checked_below(Value integers, const Dim& end) {
  return take(iota(integers.graph(), end), 0, never_from_end(integers, end));
}

}  // namespace roost::onnx
