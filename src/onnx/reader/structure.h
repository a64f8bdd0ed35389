#pragma once

#include "onnx/definitions.h"

namespace roost::onnx {

/// Checks that every name is defined exactly once and that no value depends on itself, in
/// subgraphs and functions too. Sorts the nodes, and fills in what their subgraphs capture.
void check_structure(ModelDef& model);

}  // namespace roost::onnx
