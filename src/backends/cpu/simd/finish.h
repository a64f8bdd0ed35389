#pragma once

#include <array>
#include <limits>

#include "backends/cpu/block.h"

namespace roost::cpu {

/// The piecewise linear activations, from ReLU to hard swish. A NaN passes through each.
struct Activation {
  enum class Kind : std::uint8_t {
    none,
    clamp,  // x between `low` and `high`, which are not NaN.
    ramp,   // slope * x + offset, clamped.
    gate,   // The same, times x.
  };

  Kind kind = Kind::none;
  float slope = 1;
  float offset = -0.0F;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

/// What happens to sums while they are still in registers, in this order.
struct Finish {
  /// Room for a partial sum, a bias, and a residual with a bias of its own. None is uniform.
  std::array<Block, 4> addends;
  int addend_count = 0;
  /// If it has data, int32 sums take their first few addends, and then become float32 times this
  /// row.
  Block scale;
  int unscaled_addends = 0;
  /// Of float32 only.
  Activation activation;

  void add(const Block& addend) { addends.at(addend_count++) = addend; }
};

}  // namespace roost::cpu
