#include "backends/gpu/families/operands.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/codegen/lanes.h"

namespace roost::gpu {

Value with_inputs(Value node, Values inputs) {
  return node.graph().add(node.node().op, std::move(inputs), node.dtype(), node.shape());
}

bool has_work(Value node) {
  const Values& inputs = node.node().inputs;
  const auto is_empty = [](Value x) { return element_count(x.shape()).hint() == 0; };
  return !node.node().constant && !is_empty(node) &&
         std::none_of(inputs.begin(), inputs.end(), is_empty);
}

bool is_weight(Value x) {
  return x.node().constant && !known_scalar(x) && under_view(x).as<View>() == nullptr;
}

// Axes that only repeat the data stay views.
Value aligned_lines(Value x) {
  const Layout layout = layout_of(x);
  if (has_aligned_lines(layout, x.dtype())) return x;
  Value distinct = x;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    if (layout.strides[axis] == 0) distinct = slice(distinct, axis, 0, 1);
  }
  return broadcast_to(copy(distinct), x.shape());
}

}  // namespace roost::gpu
