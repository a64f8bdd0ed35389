#pragma once

#include <span>

#include "backends/cpu/block.h"
#include "backends/cpu/simd/finish.h"

namespace roost::cpu {

/// One cell of a sliding window that falls inside the input.
struct Tap {
  /// Its row-major position in the window.
  std::int64_t index = 0;
  /// The row-major position of the input pixel that it reads, the batch axis included.
  std::int64_t pixel = 0;
};

/// Consecutive output pixels of a float32 depthwise convolution that have the same taps.
struct DepthwiseProduct {
  /// A row for each pixel.
  Block image;
  /// Those of the first output pixel.
  std::span<const Tap> taps;
  /// The input pixels between one output pixel and the next.
  std::int64_t stride = 1;
  /// A row for each cell of the window.
  Block weights;
  /// Output pixels by channels.
  Extent extent;
  Finish finish;
  Target to;
};

namespace simd {

void multiply_depthwise(const DepthwiseProduct& product);

}  // namespace simd
}  // namespace roost::cpu
