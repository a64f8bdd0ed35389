#include "backends/gpu/map_form.h"

#include <algorithm>

namespace roost::gpu {

MapForm::MapForm(const Step& step)
    : result(as_bits(step.result)),
      size(product(result.shape)),
      destination{step.output, Layout::dense(result.shape)},
      transposition(find_transposition(result)),
      lanes(preferred_lanes(result, result.dtype())) {
  if (transposition) lanes = lanes_dividing(transposition->width, lanes);
}

ExpressionForm MapForm::body() const { return {"Body", all_axes(result), lanes, destination}; }

std::optional<ExpressionForm> MapForm::tail() const {
  if (size.always_multiple_of(lanes)) return std::nullopt;
  return ExpressionForm{"Tail", all_axes(result), 1, destination};
}

int MapForm::vectors_together() const {
  if (!transposition) return 1;
  return std::max(lanes_dividing(transposition->width, 2 * full_lanes(result.dtype())) / lanes, 1);
}

std::string MapForm::description() const {
  return fmt::format("{}map, {} lanes", transposition ? "transposing " : "", lanes);
}

}  // namespace roost::gpu
