#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/loops.h"

namespace roost::onnx {
namespace {

// The condition becomes a guard, so a plan holds only the branch that it takes.
Items if_op(OpContext& op) {
  return op.lower_subgraph(fixed_integer(op.input(0)) != 0 ? "then_branch" : "else_branch", {});
}

Item make_optional(OpContext& op) { return op.item(0); }

Value has_element(OpContext& op) {
  return scalar(op.graph(), DType::boolean, Scalar::of_integer(op.has_input(0) ? 1 : 0));
}

Item get_element(OpContext& op) {
  if (!op.has_input(0)) fail("the optional is empty");
  return op.item(0);
}

}  // namespace

OpFamily control_flow_ops() {
  return {"Control flow and optionals",
          {
              {"If", 1, if_op, "A condition that depends on data ends a segment."},
              {"Loop", 1, loop_op,
               "Runs [inside the plan](plans.md#loops) if its trips are counted, and else on the "
               "host."},
              {"Optional", 15, make_optional},
              {"OptionalGetElement", 15, get_element},
              {"OptionalHasElement", 15, has_element},
              {"Scan", 8, scan_op, "Runs [inside the plan](plans.md#loops) if its body allows."},
          }};
}

}  // namespace roost::onnx
