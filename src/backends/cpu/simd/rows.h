// Kernels that see a whole float32 row at a time. The result may overwrite the input.
#pragma once

#include <limits>

#include "backends/cpu/block.h"

namespace roost::cpu::simd {

void softmax(const Block& from, MutableBlock to, Extent extent);

/// Writes the largest or the least of each row, one after another. NaN wins.
void extremes(const Block& from, std::byte* to, Extent extent, bool largest);

struct NormOptions {
  float epsilon = 0;
  bool centered = true;
};
void normalize(const Block& from, MutableBlock to, Extent extent, NormOptions options);

/// The softmax of a row whose scores come a block at a time.
struct OnlineSoftmax {
  float peak = -std::numeric_limits<float>::infinity();
  /// The sum of the weights so far.
  float total = 0;
  /// What the weights of the earlier blocks must be multiplied by, now that the peak has moved.
  float correction = 1;
};

/// Turns `scale * scores + bias` into weights that are not yet divided by their total. The bias
/// may have no data.
void weigh_scores(MutableBlock scores, Extent extent, float scale, const Block& bias,
                  OnlineSoftmax* rows);

}  // namespace roost::cpu::simd
