#pragma once

#include <array>
#include <optional>

#include "backends/cpu/block.h"

namespace roost::cpu {

/// What happens to sums while they are still in registers, in this order.
struct Finish {
  /// Room for a partial sum, a bias and a residual. None is uniform.
  std::array<Block, 3> addends;
  int addend_count = 0;
  /// Bounds, which are not NaN, and which a NaN passes through.
  std::optional<float> low;
  std::optional<float> high;

  void add(const Block& addend) { addends.at(addend_count++) = addend; }
};

}  // namespace roost::cpu
