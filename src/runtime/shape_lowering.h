#pragma once

#include <memory>
#include <optional>
#include <span>

#include "onnx/model.h"

namespace roost {

/// A model that was lowered with no feed, to learn something of it rather than to run it.
struct ShapeLowering {
  std::unique_ptr<Graph> graph;
  Values outputs;
};

/// `shapes` follows the model's inputs. Raises a Cut if the model runs in segments, and an Error if
/// lowering needs an input's elements, or must compute a value that varies with `row_symbol`.
ShapeLowering lower_for_shapes(const onnx::Model& model, std::span<const Dims> shapes,
                               Guards& guards, std::optional<int> row_symbol = {});

}  // namespace roost
