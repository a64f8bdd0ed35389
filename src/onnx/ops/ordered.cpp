#include <numbers>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/indexing.h"

namespace roost::onnx {
namespace {

// Moves every element along the axis; `fill` enters at the start.
Value shifted(Value x, int axis, std::int64_t distance, double fill) {
  return pad_axis(x, axis, distance, -distance, fill);
}

auto running(Reduction reduction, double identity) {
  return [reduction, identity](OpContext& op) {
    Value x = op.input(0);
    const int axis = checked_axis(fixed_integer(op.input(1)), x.rank());
    if (op.flag("reverse")) x = flip(x, axis);
    if (op.flag("exclusive")) x = shifted(x, axis, 1, identity);
    const Value totals = scan(x, reduction, axis);
    return op.flag("reverse") ? flip(totals, axis) : totals;
  };
}

// Equal infinities have no difference to take.
Value log_add_exp(Value a, Value b) {
  const Value excess = map(Function::log1p, exp(-abs(a - b)));
  return maximum(a, b) + select(equal(a, b), std::numbers::ln2, excess);
}

// No one shift keeps every prefix's exponentials in range, so this is not a running sum. Each
// round doubles the span that an element covers.
Value log_cum_sum_exp(OpContext& op) {
  Value totals = widen(op.input(0));
  const int axis = op.axis(0, totals.rank());
  for (std::int64_t span = 1; op.guards().less(span, totals.dim(axis)); span *= 2) {
    totals = log_add_exp(shifted(totals, axis, span, -kInfinity), totals);
  }
  return cast(totals, op.input(0).dtype());
}

Value take_in_rows(Value x, Value positions) {
  return take_along_axis(x, x.rank() - 1, positions, {.checked = false});
}

// The positions of the first k in the order of the last axis. A long row is never sorted whole:
// only the first k of each piece, and the cells after the last piece, go on to the next round.
Value leading_positions(Value x, const Dim& k, Sort order) {
  constexpr std::int64_t kPiece = 1024;
  Guards& guards = x.guards();
  const int last = x.rank() - 1;
  const Dim& length = x.dim(last);
  if (guards.less_equal(length, 2 * kPiece) || guards.less(kPiece / 4, k)) {
    return slice(sort_positions(x, last, order), last, 0, k);
  }
  const Dim count = floor_div(length, kPiece);
  const Dim covered = count * kPiece;
  const Value pieces = reshape_axes(slice(x, last, 0, covered), last, last + 1, {count, kPiece});
  const Value starts = unsqueeze(iota(x.graph(), count) * kPiece, 1);
  Value candidates = merge_axes(starts + leading_positions(pieces, k, order), last, last + 2);
  if (guards.less(covered, length)) {
    const Value cells = coordinate(x.graph(), x.shape(), last);
    candidates = concat({candidates, slice(cells, last, covered, length - covered)}, last);
  }
  return take_in_rows(candidates, leading_positions(take_in_rows(x, candidates), k, order));
}

Values top_k(OpContext& op) {
  const int axis = op.axis(-1, op.input(0).rank());
  const Value x = move_axis(op.input(0), axis, -1);
  const Dim k = op.opset() < 10 ? Dim(op.attribute<std::int64_t>("k")) : fixed_dim(op.input(1));
  if (op.guards().less(k, 0) || op.guards().less(x.dim(-1), k)) {
    fail("cannot take {} elements along axis {} of {}", k.hint(), axis, shape_text(op.input(0)));
  }
  const Value positions = leading_positions(x, k, {.descending = op.flag("largest", true)});
  return {move_axis(take_in_rows(x, positions), -1, axis), move_axis(positions, -1, axis)};
}

}  // namespace

OpFamily ordered_ops() {
  return {"Running totals and sorting",
          {
              {"CumProd", 26, running(Reduction::product, 1)},
              {"CumSum", 11, running(Reduction::sum, 0)},
              {"LogCumSumExp", 29, log_cum_sum_exp, "A plan for each doubling of the axis."},
              {"TopK", 1, top_k, "Always sorted. NaN is the largest."},
          }};
}

}  // namespace roost::onnx
