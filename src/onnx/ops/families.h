// Each function lists the ops that one file of this folder lowers.
#pragma once

#include "onnx/registry.h"

namespace roost::onnx {

OpFamily activation_ops();
OpFamily attention_ops();
OpFamily cast_ops();
OpFamily control_flow_ops();
OpFamily convolution_ops();
OpFamily elementwise_ops();
OpFamily generator_ops();
OpFamily indexing_ops();
OpFamily loss_ops();
OpFamily matrix_ops();
OpFamily microsoft_attention_ops();
OpFamily microsoft_diffusion_ops();
OpFamily microsoft_expert_ops();
OpFamily microsoft_gate_ops();
OpFamily microsoft_hybrid_ops();
OpFamily microsoft_layer_ops();
OpFamily microsoft_other_ops();
OpFamily microsoft_qlinear_ops();
OpFamily microsoft_quantization_ops();
OpFamily ml_model_ops();
OpFamily ml_preprocessing_ops();
OpFamily normalization_ops();
OpFamily optimizer_ops();
OpFamily ordered_ops();
OpFamily packing_ops();
OpFamily padding_ops();
OpFamily pooling_ops();
OpFamily preview_ops();
OpFamily quantization_ops();
OpFamily random_ops();
OpFamily recurrent_ops();
OpFamily reduction_ops();
OpFamily resize_ops();
OpFamily sampling_ops();
OpFamily scatter_ops();
OpFamily selection_ops();
OpFamily sequence_ops();
OpFamily shape_ops();
OpFamily signal_ops();
OpFamily slicing_ops();
OpFamily state_space_ops();
OpFamily string_ops();
OpFamily withdrawn_ops();

}  // namespace roost::onnx
