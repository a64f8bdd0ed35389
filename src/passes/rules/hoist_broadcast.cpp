#include <algorithm>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {

std::optional<Value> hoist_broadcast(Value node, const Uses& /*uses*/) {
  if (node.as<Map>() == nullptr || is_map(node, Function::copy)) return std::nullopt;
  Values inputs = node.node().inputs;
  const auto is_view = [](Value input) { return input.as<View>() != nullptr; };
  if (!std::all_of(inputs.begin(), inputs.end(), is_view) ||
      element_count(node.shape()).hint() == 0)
    return std::nullopt;
  Dims shape = node.shape();
  for (int axis = 0; axis < node.rank(); ++axis) {
    if (std::all_of(inputs.begin(), inputs.end(),
                    [&](Value input) { return layout_of(input).strides[axis] == 0; })) {
      shape[axis] = 1;
    }
  }
  if (shape == node.shape()) return std::nullopt;
  for (Value& input : inputs) {
    input = view(input.input(0), {shape, layout_of(input).strides, layout_of(input).offset});
  }
  return broadcast_to(node.graph().add(node.node().op, std::move(inputs), node.dtype(), shape),
                      node.shape());
}

}  // namespace roost
