#pragma once

#include <optional>
#include <vector>

#include "onnx/model.h"
#include "runtime/generation/config.h"

namespace roost::generation {

/// An input that carries a stream from step to step.
struct Past {
  int input = 0;
  DType dtype = DType::float32;
  /// Of keys or values, [heads, features]. Of a state, all its axes but the batch.
  Shape cell;
  /// The output that replaces a state. Keys and values have none: they are found in the graph.
  std::optional<int> present;

  bool is_state() const { return present.has_value(); }
  std::int64_t cell_bytes() const;
};

/// What a decoder's inputs and outputs are for, by their positions.
struct Ports {
  /// Raises an Error for an input that generation could not feed.
  Ports(const onnx::Model& model, const Config& config);

  int ids = 0;
  int mask = 0;
  std::optional<int> positions;
  /// Of a file that merges two decoders: whether to take the one with a past.
  std::optional<int> uses_past;
  std::vector<Past> pasts;
  int logits = 0;
};

}  // namespace roost::generation
