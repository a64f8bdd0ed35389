#include "passes/rewrite.h"

#include <algorithm>

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {

Values rebuild(const Values& outputs, const std::function<Value(Value old, Value current)>& visit) {
  // Only the values that changed: most passes leave most of the graph alone.
  std::unordered_map<int, Value> rebuilt;
  const auto has_changed = [&](Value value) { return rebuilt.contains(value.id()); };
  const auto latest = [&](Values values) {
    for (Value& value : values) {
      if (const auto found = rebuilt.find(value.id()); found != rebuilt.end())
        value = found->second;
    }
    return values;
  };
  for (const Value old : reachable(outputs)) {
    const Node& node = old.node();
    old.graph().resume_origin(node.origin);
    const Value current =
        std::none_of(node.inputs.begin(), node.inputs.end(), has_changed)
            ? old
            : old.graph().add(node.op, latest(node.inputs), node.dtype, node.shape);
    const Value result = visit(old, current);
    if (result.dtype() != old.dtype()) fail("internal error: a rewrite changed a type");
    // Dims that a guard makes equal may be spelled differently; readers keep the old spelling.
    if (result != old) rebuilt.emplace(old.id(), broadcast_to(result, old.shape()));
  }
  return latest(outputs);
}

Uses::Uses(const Values& outputs) {
  for (const Value output : outputs) ++counts_[output.id()];
  for (const Value value : reachable(outputs)) {
    for (const Value input : value.node().inputs) ++counts_[input.id()];
  }
}

bool Uses::is_sole(Value value) const {
  const auto count = counts_.find(value.id());
  if (count != counts_.end() && count->second > 1) return false;
  return value.as<View>() == nullptr || is_sole(value.input(0));
}

void Uses::transfer(Value from, Value to) {
  if (from != to) counts_[to.id()] += counts_[from.id()];
}

Values rewrite(const Values& outputs, const Rule& rule) {
  Uses uses(outputs);
  return rebuild(outputs, [&](Value old, Value current) {
    const Value result = rule(current, uses).value_or(current);
    uses.transfer(old, result);
    return result;
  });
}

}  // namespace roost
