#pragma once

#include "onnx/registry.h"

namespace roost::onnx {

OpSchema max_roi_pool_op();

}  // namespace roost::onnx
