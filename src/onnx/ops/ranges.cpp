#include "onnx/ops/ranges.h"

#include "onnx/ops/common.h"

namespace roost::onnx {

Value is_within(Value cell, const Dim& size) {
  return less_equal(0, cell) & less(cell, dim_like(cell, size));
}

// Only a gather can raise the fault, so each number is looked up.
Value checked_below(Value integers, const Dim& end) {
  return take(iota(integers.graph(), end), 0, integers, {.from_end = false});
}

}  // namespace roost::onnx
