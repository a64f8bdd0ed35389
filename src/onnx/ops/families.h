// One function for each file of this folder, which lists that file's ops.
#pragma once

#include "onnx/registry.h"

namespace roost::onnx {

OpFamily activation_ops();
OpFamily cast_ops();
OpFamily control_flow_ops();
OpFamily convolution_ops();
OpFamily elementwise_ops();
OpFamily generator_ops();
OpFamily indexing_ops();
OpFamily matrix_ops();
OpFamily normalization_ops();
OpFamily padding_ops();
OpFamily pooling_ops();
OpFamily reduction_ops();
OpFamily shape_ops();
OpFamily slicing_ops();

}  // namespace roost::onnx
