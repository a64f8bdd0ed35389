#pragma once

#include <span>

#include "graph/schedule.h"

namespace roost {

/// Bounds what is computed while one plan compiles. A few bytes of a file can ask for terabytes,
/// whereas real models only rework their weights, so the bounds grow with the stored bytes read.
class FoldingBudget {
 public:
  /// Raises an Error, before any of the work is done, if it would be too much.
  void spend(const Schedule& schedule, std::span<const std::int64_t> symbols);

 private:
  // Doubles cannot overflow.
  double bytes_read_ = 0;
  double bytes_made_ = 0;
  double operations_ = 0;
};

}  // namespace roost
