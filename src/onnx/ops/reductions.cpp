#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

// Which axes a Reduce node removes.
struct Reducer {
  Axes axes;
  bool keep_dims = true;

  Value operator()(Value x, Reduction reduction) const {
    return reduce(x, reduction, axes, keep_dims);
  }
};

// With no axes to remove, the steps before and after the reduction still apply.
Reducer reducer_of(const OpContext& op) {
  const int rank = op.input(0).rank();
  const Dims given =
      op.has_input(1) ? fixed_dims(op.input(1)) : to_dims(op.attribute("axes", Ints()));
  Axes axes;
  for (const Dim& axis : given) axes.push_back(checked_axis(op.guards().fix(axis), rank));
  if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = axis_range(0, rank);
  return {std::move(axes), op.flag("keepdims", true)};
}

auto plain(Reduction reduction) {
  return [reduction](OpContext& op) { return reducer_of(op)(op.input(0), reduction); };
}

auto in_full_precision(Value (*formula)(Value x, const Reducer& over)) {
  return [formula](OpContext& op) {
    return cast(formula(widen(op.input(0)), reducer_of(op)), op.input(0).dtype());
  };
}

Value l1(OpContext& op) { return reducer_of(op)(abs(op.input(0)), Reduction::sum); }

Value sum_square(OpContext& op) {
  const Value x = is_float(op.input(0).dtype()) ? widen(op.input(0)) : op.input(0);
  return cast(reducer_of(op)(x * x, Reduction::sum), op.input(0).dtype());
}

Value l2(Value x, const Reducer& over) { return sqrt(over(x * x, Reduction::sum)); }

Value log_sum(Value x, const Reducer& over) { return log(over(x, Reduction::sum)); }

Value log_sum_exp(Value x, const Reducer& over) {
  const Value largest = reduce(x, Reduction::max, over.axes, true);
  const Value shift = select(equal(abs(largest), kInfinity), 0, largest);
  const Value shifted = log_sum(exp(x - shift), over);
  return shifted + reshape(shift, shifted.shape());
}

auto position_of(Reduction extreme) {
  return [extreme](OpContext& op) {
    const Value x = op.input(0);
    const int axis = op.axis(0, x.rank());
    const Reducer over = {{axis}, op.flag("keepdims", true)};
    if (!op.flag("select_last_index")) return over(x, extreme);
    return dim_value(op.graph(), x.dim(axis) - 1) - over(flip(x, axis), extreme);
  };
}

}  // namespace

OpFamily reduction_ops() {
  return {"Reductions",
          {
              {"ArgMax", 1, position_of(Reduction::argmax)},
              {"ArgMin", 1, position_of(Reduction::argmin)},
              {"ReduceL1", 1, l1},
              {"ReduceL2", 1, in_full_precision(l2)},
              {"ReduceLogSum", 1, in_full_precision(log_sum)},
              {"ReduceLogSumExp", 1, in_full_precision(log_sum_exp)},
              {"ReduceMax", 1, plain(Reduction::max)},
              {"ReduceMean", 1, plain(Reduction::mean)},
              {"ReduceMin", 1, plain(Reduction::min)},
              {"ReduceProd", 1, plain(Reduction::product)},
              {"ReduceSum", 1, plain(Reduction::sum)},
              {"ReduceSumSquare", 1, sum_square},
          }};
}

}  // namespace roost::onnx
