#include "onnx/signatures.h"

#include <algorithm>
#include <limits>
#include <map>
#include <span>

#include "onnx/registry.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

constexpr int kAny = std::numeric_limits<int>::max();

/// Lists are of words.
struct Row {
  std::string_view ops;
  int inputs;
  std::string_view attributes;
};

/// All that some opset allows.
constexpr Row kStandard[] = {
    {"Abs Ceil Exp Floor Log Neg Reciprocal Relu Sigmoid Sqrt Tanh", 1, "consumed_inputs"},
    {"Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cos Cosh Det DynamicQuantizeLinear Erf "
     "Expm1 GlobalAveragePool GlobalMaxPool HardSwish Identity IsNaN Log1p Mish NonZero "
     "Not OptionalGetElement OptionalHasElement Round SequenceLength Sign Sin Sinh Size "
     "Softplus Softsign Tan",
     1, ""},
    {"Add Div Mul Sub", 2, "axis broadcast consumed_inputs"},
    {"Affine ParametricSoftplus ScaledTanh", 1, "alpha beta"},
    {"AffineGrid", 2, "align_corners"},
    {"And Equal Greater Less Or Pow Xor", 2, "axis broadcast"},
    {"ArgMax ArgMin", 1, "axis keepdims select_last_index"},
    {"Attention", 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
     "right_window_size scale softcap softmax_precision"},
    {"AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
    {"BatchNormalization", 5, "consumed_inputs epsilon is_test momentum spatial training_mode"},
    {"Bernoulli", 1, "dtype seed"},
    {"BitCast", 1, "to"},
    {"BitShift", 2, "direction"},
    {"BitwiseAnd BitwiseOr BitwiseXor Expand GreaterOrEqual LessOrEqual MatMul SequenceAt "
     "SequenceErase StringConcat",
     2, ""},
    {"BlackmanWindow HannWindow", 1, "output_datatype periodic"},
    {"Cast", 1, "round_mode saturate to"},
    {"CastLike", 2, "round_mode saturate"},
    {"CausalConvWithState", 4, "activation dilation"},
    {"Celu Swish ThresholdedRelu", 1, "alpha"},
    {"CenterCropPad Squeeze Unsqueeze", 2, "axes"},
    {"Clip", 3, "consumed_inputs max min"},
    {"Col2Im", 3, "dilations pads strides"},
    {"Compress Gather GatherElements", 2, "axis"},
    {"Concat", kAny, "axis"},
    {"ConcatFromSequence", 1, "axis new_axis"},
    {"Constant", 0,
     "sparse_value value value_float value_floats value_int value_ints value_string "
     "value_strings"},
    {"ConstantOfShape", 1, "value"},
    {"Conv", 3, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvInteger", 4, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"Crop", 1, "border scale"},
    {"CumProd CumSum", 2, "exclusive reverse"},
    {"DFT", 3, "axis inverse onesided"},
    {"DeformConv", 5, "dilations group kernel_shape offset_group pads strides"},
    {"DepthToSpace SpaceToDepth", 1, "blocksize mode"},
    {"DequantizeLinear", 3, "axis block_size output_dtype"},
    {"DequantizePacked", 1, "format output_dtype shape"},
    {"Dropout", 3, "consumed_inputs is_test ratio seed"},
    {"DynamicSlice", 4, ""},
    {"Einsum", kAny, "equation"},
    {"Elu LeakyRelu", 1, "alpha consumed_inputs"},
    {"EyeLike", 1, "dtype k"},
    {"Flatten Hardmax LogCumSumExp LogSoftmax Softmax", 1, "axis"},
    {"GRU", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence"},
    {"GatherND", 2, "batch_dims"},
    {"GeGLU", 2, "approximate"},
    {"Gelu", 1, "approximate"},
    {"Gemm", 3, "alpha beta broadcast transA transB"},
    {"GlobalLpPool", 1, "p"},
    {"GridSample", 2, "align_corners mode padding_mode"},
    {"GroupNormalization", 3, "epsilon num_groups stash_type"},
    {"GroupedMatMul", 4, "transB"},
    {"HammingWindow", 1, "alpha beta output_datatype periodic"},
    {"HardSigmoid", 1, "alpha beta consumed_inputs"},
    {"If", 1, "else_branch then_branch"},
    {"ImageDecoder", 1, "pixel_format"},
    {"ImageScaler", 1, "bias scale"},
    {"InstanceNormalization", 3, "consumed_inputs epsilon"},
    {"IsInf", 1, "detect_negative detect_positive"},
    {"LRN", 1, "alpha beta bias size"},
    {"LSTM", 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"
     " layout output_sequence"},
    {"LayerNormalization", 3, "axis epsilon stash_type"},
    {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"Loop SequenceMap", kAny, "body"},
    {"LpNormalization", 1, "axis p"},
    {"LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides"},
    {"MatMulInteger", 4, ""},
    {"Max Mean Min Sum", kAny, "consumed_inputs"},
    {"MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"},
    {"MaxRoiPool", 2, "pooled_shape spatial_scale"},
    {"MaxUnpool", 3, "kernel_shape pads strides"},
    {"MeanVarianceNormalization", 1, "across_channels axes epsilon normalize_variance"},
    {"MelWeightMatrix", 5, "output_datatype"},
    {"Mod", 2, "fmod"},
    {"Multinomial", 1, "dtype sample_size seed"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 3, "ignore_index reduction"},
    {"NonMaxSuppression", 5, "center_point_box"},
    {"OneHot Scatter", 3, "axis"},
    {"Optional", 1, "type"},
    {"PRelu", 2, "consumed_inputs"},
    {"Pack", 1, "axis bits group_size output_type radix"},
    {"Pad", 4, "mode paddings pads value"},
    {"QLinearConv", 9, "auto_pad dilations group kernel_shape pads strides"},
    {"QLinearMatMul", 8, ""},
    {"QuantizeLinear", 3, "axis block_size output_dtype precision saturate"},
    {"RMSNormalization SimplifiedLayerNormalization", 2, "axis epsilon stash_type"},
    {"RNN", 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence"},
    {"RandomNormal", 0, "dtype mean scale seed shape"},
    {"RandomNormalLike", 1, "dtype mean scale seed"},
    {"RandomUniform", 0, "dtype high low seed shape"},
    {"RandomUniformLike", 1, "dtype high low seed"},
    {"Range", 3, "stash_type"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin "
     "ReduceProd ReduceSum ReduceSumSquare",
     2, "axes keepdims noop_with_empty_axes"},
    {"RegexFullMatch", 1, "pattern"},
    {"Reshape", 2, "allowzero consumed_inputs shape"},
    {"Resize", 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"},
    {"ReverseSequence", 2, "batch_axis time_axis"},
    {"RoiAlign", 3,
     "coordinate_transformation_mode mode output_height output_width sampling_ratio "
     "spatial_scale"},
    {"RotaryEmbedding", 4, "interleaved num_heads rotary_embedding_dim"},
    {"STFT", 4, "onesided"},
    {"Scale", 1, "scale"},
    {"Scan", kAny,
     "body directions num_scan_inputs scan_input_axes scan_input_directions "
     "scan_output_axes scan_output_directions"},
    {"ScatterElements", 3, "axis reduction"},
    {"ScatterND", 3, "reduction"},
    {"Selu", 1, "alpha consumed_inputs gamma"},
    {"SequenceConstruct", kAny, ""},
    {"SequenceEmpty", 0, "dtype"},
    {"SequenceInsert Tile Where", 3, ""},
    {"Shape", 1, "end start"},
    {"Shrink", 1, "bias lambd"},
    {"Slice", 5, "axes ends starts"},
    {"Split", 2, "axis num_outputs split"},
    {"SplitToSequence", 2, "axis keepdims"},
    {"StringNormalizer", 1, "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", 1, "delimiter maxsplit"},
    {"SwiGLU", 2, "alpha"},
    {"TensorScatter", 3, "axis mode"},
    {"TfIdfVectorizer", 1,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
     "pool_int64s pool_strings weights"},
    {"TopK", 2, "axis k largest sorted"},
    {"Transpose", 1, "perm"},
    {"Trilu", 2, "upper"},
    {"Unique", 1, "axis sorted"},
    {"Unpack", 2, "axis bits group_size radix"},
    {"Upsample", 2, "height_scale mode scales width_scale"},
};

/// These gain inputs and attributes with no new opset, so a row has what the lowering knows.
constexpr Row kMicrosoft[] = {
    {"Attention", 6,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"BiasAdd GemmFastGelu", 3, ""},
    {"BiasGelu BiasSplitGelu FastGelu", 2, ""},
    {"DequantizeLinear QuantizeLinear", 3, "axis"},
    {"DynamicQuantizeLSTM", 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"DynamicQuantizeMatMul", 5, ""},
    {"EmbedLayerNormalization", 9, "epsilon mask_index_type"},
    {"FusedConv", 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"FusedGemm", 3,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"FusedMatMul", 2, "alpha transA transB transBatchA transBatchB"},
    {"GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis"},
    {"Gelu", 1, ""},
    {"GroupNorm", 3, "activation channels_last epsilon groups"},
    {"GroupQueryAttention", 12,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"MatMulIntegerToFloat", 7, ""},
    {"MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked"},
    {"MultiHeadAttention", 8, "mask_filter_value num_heads scale unidirectional"},
    {"NhwcConv", 3, "auto_pad dilations group kernel_shape pads strides"},
    {"QAttention", 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"QGemm", 9, "alpha transA transB"},
    {"QLinearAdd QLinearMul", 8, ""},
    {"QLinearAveragePool", 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"QLinearConcat", kAny, "axis"},
    {"QLinearGlobalAveragePool", 5, "channels_last"},
    {"QLinearLeakyRelu", 5, "alpha"},
    {"QLinearSigmoid", 5, ""},
    {"QLinearSoftmax", 5, "axis opset"},
    {"QLinearWhere", 9, ""},
    {"QuickGelu", 1, "alpha"},
    {"RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {"SkipGroupNorm", 5, "activation channels_last epsilon groups"},
    {"SkipLayerNormalization", 5, "epsilon"},
    {"SkipSimplifiedLayerNormalization", 4, "epsilon"},
    {"TransposeMatMul", 2, "alpha transA transB"},
};

constexpr Row kPreview[] = {{"FlexAttention", 3, "prob_mod scale score_mod softmax_precision"}};
constexpr Row kTraining[] = {
    {"Adagrad", kAny, "decay_factor epsilon norm_coefficient"},
    {"Adam", kAny, "alpha beta epsilon norm_coefficient norm_coefficient_post"},
    {"Momentum", kAny, "alpha beta mode norm_coefficient"},
};

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(' ', start) - start));
  }
  return words;
}

}  // namespace

const Signature* find_signature(std::string_view domain, std::string_view op) {
  static const auto& by_name = *[] {
    std::map<std::pair<std::string_view, std::string_view>, Signature> all;
    const auto add = [&](std::string_view their_domain, std::span<const Row> rows) {
      for (const Row& row : rows) {
        for (const std::string_view name : words_of(row.ops)) {
          all[{their_domain, name}] = {row.inputs, words_of(row.attributes)};
        }
      }
    };
    add("", kStandard);
    add(kMicrosoftDomain, kMicrosoft);
    add("ai.onnx.preview", kPreview);
    add("ai.onnx.preview.training", kTraining);
    return new auto(std::move(all));
  }();
  const auto found = by_name.find({domain, op});
  return found == by_name.end() ? nullptr : &found->second;
}

void refuse_unknown(const NodeDef& node, const Signature& known) {
  for (std::size_t index = known.inputs; index < node.inputs.size(); ++index) {
    if (node.inputs[index].empty()) continue;
    fail("input {} (\"{}\") is not supported", index, node.inputs[index]);
  }
  for (const auto& [name, value] : node.attributes) {
    // ONNX leaves names that start with two underscores to tools.
    if (name.starts_with("__")) continue;
    if (std::count(known.attributes.begin(), known.attributes.end(), name) == 0) {
      fail("attribute \"{}\" is not supported", name);
    }
  }
}

}  // namespace roost::onnx
