// What padding, resizing and sampling share.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace roost::onnx {

/// What lies beyond the ends of an axis. `reflect` mirrors about the end cells, and `symmetric`
/// about their outer edges.
enum class Border : std::uint8_t { constant, edge, reflect, symmetric, wrap };

/// The cell whose value a cell outside [0, size) takes, for an unchecked gather.
Value border_cell(Value cell, const Dim& size, Border border);

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

/// The weight of a cell at a distance of at least 0. `cubic_a` is the parameter of Keys' kernel.
Value interpolation_weight(Value distance, Interpolation kind, double cubic_a);

/// value * weight, but a cell of no weight is left out, even if it holds a NaN or an infinity.
Value weighted(Value value, Value weight);

/// A cell of one axis, and its share of an interpolated value.
struct Tap {
  Value cell;
  /// Absent means 1.
  std::optional<Value> weight;
  /// Where this is false, the cell reads as 0.
  std::optional<Value> inside;
};
using Taps = std::vector<Tap>;

/// The cells around a position, which is in units of cells.
Taps taps_around(Value position, Interpolation kind, double cubic_a = -0.75);
Taps with_border(Taps taps, const Dim& size, Border border);

/// [*outer, *spatial] -> [*outer, *samples, *spatial], with no copy.
Value for_each_sample(Value x, int outer_rank, const Dims& samples);

/// The weighted value for each way to take a tap from every axis. `source` is [*S, *axes], and the
/// taps broadcast to S.
Values weighted_corners(Value source, const std::vector<Taps>& axes);

}  // namespace roost::onnx
