#pragma once

#include "onnx/definitions.h"
#include "onnx/reader/source.h"

namespace roost::onnx {

/// Decodes the source's ModelProto. If that is not what it holds, the Error says what it is.
ModelDef parse_model(Source& source);

}  // namespace roost::onnx
