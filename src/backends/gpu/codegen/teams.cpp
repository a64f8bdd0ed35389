#include "backends/gpu/codegen/teams.h"

#include <algorithm>
#include <bit>

namespace roost::gpu {

int power_of_two_in(std::int64_t wanted, int low, int high) {
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(wanted, low, high)));
}

Dim row_count(const Dims& shape) {
  return element_count(std::span(shape).first(rows_and_columns(shape).front().end));
}

int lanes_along_rows(const Step& step) {
  return lanes_dividing(step.shape.back(),
                        std::min(preferred_lanes(step.inputs[0], step.dtype), 8));
}

int team_for(const Dim& pieces, int most) {
  return power_of_two_in(pieces.hint(), pieces.is_constant() ? 1 : 32, most);
}

}  // namespace roost::gpu
