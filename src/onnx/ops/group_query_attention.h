#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

Values group_query_attention(OpContext& op);
/// The same over a shared buffer, of which a head sees only some blocks.
Values sparse_attention(OpContext& op);

}  // namespace roost::onnx
