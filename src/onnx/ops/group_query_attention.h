#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

Values group_query_attention(OpContext& op);

}  // namespace roost::onnx
