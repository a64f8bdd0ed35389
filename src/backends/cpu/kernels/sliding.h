#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/range.h"
#include "backends/cpu/simd/depthwise.h"

namespace roost::cpu {

/// A WindowAxis at known dims.
struct SlidingAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad = 0;
  std::int64_t input = 1;
  std::int64_t output = 1;

  /// The cells that all the windows cover together, padding included.
  std::int64_t reach() const { return (output - 1) * stride + (size - 1) * dilation + 1; }
};

/// The axes of a Conv or a Pool step. There is at least one.
std::vector<SlidingAxis> sliding_axes(const StepBinding& binding);

/// Walks the output pixels of a sliding window in strips, which lie along the last spatial axis.
class StripWalk {
 public:
  /// Pixels of a strip whose windows are clipped alike.
  struct Stretch {
    /// Counted from the start of the strip.
    std::int64_t first = 0;
    std::int64_t count = 0;
    /// Those of the first pixel, in row-major order.
    std::span<const Tap> taps;
  };

  explicit StripWalk(const StepBinding& binding);

  /// The input pixels between two output pixels of a strip.
  std::int64_t stride() const { return axes_.back().stride; }

  const SlidingAxis& last_axis() const { return axes_.back(); }

  /// Calls `visit(tile, strip)` for each strip, in parallel. The tile has all the channels.
  template <class Visit>
  void run(int threads, const Visit& visit) const {
    parallel_for(threads, strips_.count(), [&](std::int64_t index) { visit_strip(index, visit); });
  }

  /// The same for some lines of output pixels, on this thread.
  template <class Visit>
  void run_lines(Range lines, const Visit& visit) const {
    const Range strips = lines * strips_.counts().columns;
    for (std::int64_t index = strips.first; index < strips.end(); ++index)
      visit_strip(index, visit);
  }

  /// Lines are counted over all the axes but the last, the batch axis included.
  std::int64_t line_count() const { return strips_.counts().rows; }
  /// The lines of the input between the first and the last that these lines of the output read.
  Range input_lines(Range output) const;

  /// The taps over all the axes but the last, whose pixels count lines of the input. These two
  /// last until the thread's next call.
  std::span<const Tap> lines(const Tile& strip) const;
  std::span<const Stretch> stretches(const Tile& strip) const;

 private:
  template <class Visit>
  void visit_strip(std::int64_t index, const Visit& visit) const {
    const Tile strip = strips_[index];
    const Tile tile{.row = strip.row * axes_.back().output + strip.column,
                    .extent = {strip.extent.columns, channels_}};
    visit(tile, strip);
  }

  std::vector<SlidingAxis> axes_;
  std::int64_t channels_;
  /// A row for each line of output pixels.
  Tiling strips_;
};

}  // namespace roost::cpu
