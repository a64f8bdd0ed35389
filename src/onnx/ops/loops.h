// Scan and Loop as loops inside a plan. Each raises a Cut if the host has to count the trips.
#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

Items scan_op(OpContext& op);
Items loop_op(OpContext& op);

}  // namespace roost::onnx
