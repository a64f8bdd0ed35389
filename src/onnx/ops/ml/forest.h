// Decision trees, and their lowering to gathers.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace roost::onnx {

struct Forest {
  /// In the order of TreeEnsemble's nodes_modes.
  enum class Test : std::uint8_t { at_most, below, at_least, above, equal, unequal, member };
  /// The position of a branch, or the complement (~) of that of a leaf.
  using Link = std::int32_t;

  struct Branch {
    Test test = Test::at_most;
    bool missing_is_true = false;
    std::int64_t feature = 0;
    double threshold = 0;
    Link yes = 0;
    Link no = 0;
    /// Of Test::member: its position in `sets`.
    std::int32_t set = 0;
  };

  struct Vote {
    std::int32_t leaf = 0;
    std::int64_t target = 0;
    double weight = 0;
  };

  std::vector<Link> roots;
  std::vector<Branch> branches;
  std::vector<std::vector<double>> sets;
  std::int32_t leaf_count = 0;
  /// A leaf may have any number of them.
  std::vector<Vote> votes;
  std::int64_t targets = 1;
};

/// [rows, targets]: the sum, mean, min or max of the votes that each row of `x` reaches, in the
/// dtype `total`, and 0 where it reaches none. `x` is float32 or float64, and the thresholds and
/// weights are rounded to that. Links and leaves must be in range.
Value poll(const Forest& forest, Value x, Reduction reduction, DType total);

}  // namespace roost::onnx
