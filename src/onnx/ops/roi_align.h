#pragma once

#include "onnx/registry.h"

namespace roost::onnx {

OpSchema roi_align_op();

}  // namespace roost::onnx
