#include "passes/placement.h"

#include <algorithm>

#include "graph/build.h"
#include "passes/rewrite.h"
#include "tensor/fail.h"

namespace roost {

Values place(const Values& outputs, const Backend& backend) {
  Values placed = outputs;
  // A decomposition may hold composite ops of its own.
  for (bool decomposed = true; decomposed;) {
    decomposed = false;
    placed = rewrite(placed, [&](Value node, const Uses& /*uses*/) -> std::optional<Value> {
      if (node.node().inputs.empty() || node.as<View>() != nullptr || is_loop_op(node.node().op) ||
          backend.select(node)) {
        return std::nullopt;
      }
      const std::optional<Value> parts = decompose(node);
      if (!parts) {
        fail("node \"{}\": this device cannot run {} on {}",
             node.graph().origin_name(node.node().origin), name_of(node.node().op),
             name_of(node.dtype()));
      }
      decomposed = true;
      return parts;
    });
  }
  return rebuild(placed, [&](Value /*old*/, Value node) {
    return is_loop_op(node.node().op) ? node : backend.prepare(node);
  });
}

std::vector<Transfer> transfers_of(const Schedule& schedule) {
  std::vector<Transfer> transfers = {{.bytes = schedule.weight_bytes()}};
  for (const Slot& slot : schedule.slots) {
    if (slot.kind == Slot::Kind::input) transfers.push_back({slot.input, slot.bytes()});
  }
  std::sort(transfers.begin(), transfers.end(),
            [](const Transfer& a, const Transfer& b) { return a.input < b.input; });
  return transfers;
}

}  // namespace roost
