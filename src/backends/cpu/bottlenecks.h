#pragma once

#include <cstddef>
#include <vector>

#include "graph/schedule.h"

namespace roost::cpu {

/// Consecutive steps that widen an image, filter it depthwise, and perhaps narrow it again with a
/// pointwise convolution. Nothing else reads the images between them.
struct Bottleneck {
  std::size_t first_step = 0;
  bool narrows = false;
  /// Whether the last step also reads the wide image, each pixel at its own place.
  bool has_shortcut = false;

  std::size_t step_count() const { return narrows ? 3 : 2; }
};

/// In running order. None shares a step with another.
std::vector<Bottleneck> find_bottlenecks(const Schedule& schedule);

/// Whether each output pixel reads the same pixel of a channels-last image, and no other.
bool is_pointwise(const Window& window, const Dims& image);

}  // namespace roost::cpu
