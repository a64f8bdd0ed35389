// Builds loops, and tells which values lie in one.
#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "graph/graph.h"

namespace roost {

struct LoopValues {
  /// What one trip hands to the next. It keeps its dtype and its shape.
  Values carried;
  /// What each trip takes or gives by itself. Outside the body, a first axis counts the trips.
  Values scanned;
};

/// Calls `body` once, for values that stand for any trip. The count may be 0.
LoopValues loop(const Dim& trips, const LoopValues& inputs,
                const std::function<LoopValues(const LoopValues&)>& body);

/// The loop in whose trips each value changes.
class LoopMembers {
 public:
  /// Raises an Error if loops nest, or if an output lies in one.
  explicit LoopMembers(const Values& outputs);

  std::optional<int> loop_of(Value value) const;

 private:
  std::unordered_map<int, int> loops_;
};

}  // namespace roost
