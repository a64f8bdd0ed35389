#pragma once

#include <string>

#include "backends/gpu/expression_code.h"

namespace roost::gpu {

/// A Reduce step, whose result is [rows, columns] and whose elements each sum up `extent` others.
/// A team of threads makes one unit: an element, or with `across` a vector of them.
struct ReduceForm {
  explicit ReduceForm(const Step& step);

  /// Enough threads in a team to fill the GPU, but none without a vector to read. Across rows it
  /// is a power of two that fits `threads`.
  int team_across(int cores, int threads) const;
  std::int64_t wanted_team_along(int cores, int warp) const;

  int result_lanes() const { return across ? source.lanes : 1; }
  std::string description(int team) const;

  Dim rows;
  Dim columns;
  Dim extent;
  Dim units;
  /// Whether the source is contiguous along the result's columns, and not along what is reduced.
  bool across = false;
  /// Indexed (row, position, column) across rows, and else (element, position).
  ExpressionForm source;
  /// A mean of integers narrower than 64 bits is summed in int64.
  bool sums_in_int64 = false;
};

}  // namespace roost::gpu
