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
struct DepthwiseJob {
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
  MutableBlock to;
};

/// The last axis of a window, which is not dilated.
struct LineWindow {
  std::int64_t size = 0;
  /// Where in a line the first output pixel's window starts. It may start outside.
  std::int64_t origin = 0;
  /// The pixels of an input line.
  std::int64_t width = 0;
};

namespace simd {

void multiply_depthwise(const DepthwiseJob& job);

/// Whether slide_depthwise takes this many output pixels, with such a window.
bool can_slide(std::int64_t size, std::int64_t stride, std::int64_t pixels);
/// Loads an input pixel once for all the windows that cover it, and clips them itself. The taps are
/// those of the other axes, and their pixels count lines.
void slide_depthwise(const DepthwiseJob& job, const LineWindow& window);

}  // namespace simd
}  // namespace roost::cpu
