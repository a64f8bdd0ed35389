#pragma once

#include <unordered_map>

#include "graph/graph.h"

namespace roost {

/// Proves how large a float can be, for any finite feed. Norms bound what they give, and constants
/// are read to follow that through the layers after them.
class Ranges {
 public:
  /// No element is larger in magnitude. Infinity if nothing is known.
  double bound(Value value) { return bound(value, 0); }

 private:
  double bound(Value value, int depth);
  double derive(Value value, int depth);
  double of_contraction(Value value, int depth);
  /// No row along the last axis has a greater Euclidean length.
  double length(Value value, int depth);

  std::unordered_map<int, double> known_;
};

}  // namespace roost
