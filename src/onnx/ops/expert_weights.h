// One linear layer of every expert of a mixture.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost::onnx {

struct ExpertWeights {
  /// [experts, outputs, depth]. Quantized, these are bytes that hold the codes along the depth.
  Value values;
  int bits = 8;
  /// Whether the codes of a row are in the order that `from_cutlass_tiles` leaves.
  bool has_fragments = false;
  /// [experts, outputs, blocks]. Without zero points, zero is the middle code.
  std::optional<Value> scales;
  std::optional<Value> zero_points;
  /// [experts, outputs].
  std::optional<Value> bias;
};

/// Each group of `x`, [groups, rows, depth], through the layer of its own expert, [groups].
Value apply_experts(Value x, const ExpertWeights& weights, Value experts);

/// The same bytes with a row for each output, from the tiles of CUTLASS's mixed GEMM for SM80.
Value from_cutlass_tiles(Value bytes, int bits, const Dim& outputs, const Dim& depth);

}  // namespace roost::onnx
