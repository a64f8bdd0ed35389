#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "graph/graph.h"

namespace roost {

/// How often each value is read, by nodes or as an output.
class Uses {
 public:
  explicit Uses(const Values& outputs);

  /// Whether one reader alone needs the value, and what it is a view of. Nodes never change, so
  /// a rule that ignores a second reader is still right; it just has the work done twice.
  bool is_sole(Value value) const;
  void transfer(Value from, Value to);

 private:
  std::unordered_map<int, int> counts_;
};

/// Gives a value that equals `node`, or nothing to leave it. Its inputs are already rewritten.
using Rule = std::function<std::optional<Value>(Value node, const Uses& uses)>;

/// Offers each node to the rule once, inputs first, and returns the new outputs.
Values rewrite(const Values& outputs, const Rule& rule);

/// The same for a pass that has studied the whole graph: `old` is a node as it was then, and
/// `current` is that node on its rewritten inputs.
Values rebuild(const Values& outputs, const std::function<Value(Value old, Value current)>& visit);

}  // namespace roost
