#include <algorithm>
#include <unordered_set>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {

Values refine_maps(const Values& outputs) {
  std::unordered_set<int> refined;
  return rewrite(outputs, [&](Value node, const Uses& uses) -> std::optional<Value> {
    if (node.as<Map>() == nullptr || is_map(node, Function::copy) || node.node().constant) {
      return std::nullopt;
    }
    for (const Value input : node.node().inputs) {
      const Value inner = without_reshape(input);
      // The last axis stays, so that the map can still be a GEMM's epilogue.
      if (inner == input || inner.node().constant || inner.rank() <= node.rank() ||
          node.rank() == 0 || inner.dim(-1) != node.dim(-1) || !uses.is_sole(input) ||
          (inner.as<View>() == nullptr && !refined.contains(inner.id()))) {
        continue;
      }
      Values inputs;
      for (const Value other : node.node().inputs) inputs.push_back(reshape(other, inner.shape()));
      const auto is_copied = [](Value x) {
        return x.as<View>() != nullptr && x.input(0).as<View>() != nullptr;
      };
      if (std::ranges::any_of(inputs, is_copied)) continue;
      const Value fine = node.graph().add(node.node().op, inputs, node.dtype(), inner.shape());
      refined.insert(fine.id());
      return reshape(fine, node.shape());
    }
    return std::nullopt;
  });
}

}  // namespace roost
