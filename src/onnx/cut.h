#pragma once

#include <string>
#include <utility>

#include "roost/error.h"

namespace roost::onnx {

struct NodeDef;

/// Lowering cannot pass this node in one piece, so a segment has to end before it.
struct Cut : Error {
  explicit Cut(const NodeDef* at = nullptr, std::string needed = {})
      : Error("the model takes decisions on the host, so it has no single plan"),
        node(at),
        deciding(std::move(needed)) {}

  const NodeDef* node;
  /// The input whose elements the node needs. Empty means that the host must run the node.
  std::string deciding;
};

}  // namespace roost::onnx
