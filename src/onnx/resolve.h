#pragma once

#include "onnx/definitions.h"

namespace roost::onnx {

/// Points each node that the main graph can reach at its schema or its function. Raises one Error
/// that lists every op, input and attribute that is not supported.
void resolve_ops(ModelDef& model);

}  // namespace roost::onnx
