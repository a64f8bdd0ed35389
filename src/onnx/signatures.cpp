#include "onnx/signatures.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <limits>
#include <map>
#include <span>

#include "onnx/ops/tensorrt.h"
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
    {"MemcpyFromHost MemcpyToHost", 1, ""},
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
    {"BranchwiseRMSNorm", 2, "epsilon num_branches"},
    {"CDist", 2, "metric"},
    {"CausalConvWithState", 4,
     "activation channels_last dilation input_channel_offset input_channels ndim "
     "state_channels_last state_length state_update_capacity state_window"},
    {"ConvTransposeWithDynamicPads", 4,
     "auto_pad dilations group kernel_shape output_padding strides"},
    {"CropAndResize", 4, "extrapolation_value mode"},
    {"DequantizeLinear QuantizeLinear", 3, "axis"},
    {"DynamicQuantizeLSTM", 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"DynamicQuantizeMatMul", 5, ""},
    {"EmbedLayerNormalization", 9, "epsilon mask_index_type"},
    {"EngramGate", 6, "epsilon"},
    {"ExpandDims GatherND MatMulInteger16", 2, ""},
    {"FusedConv", 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"FusedGemm", 3,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"FusedMatMul", 2, "alpha transA transB transBatchA transBatchB"},
    {"GatedAdd", 3, ""},
    {"GatedDeltaNet", 9,
     "beta_activation chunk_size gate_activation gate_lower_bound qk_l2_norm scale "
     "state_update_capacity update_rule"},
    {"GatedRMSNorm", 3, "activation epsilon"},
    {"GatherBlockQuantized", 4, "bits block_size gather_axis quantize_axis"},
    {"GatherPacked", 2, "K output_dtype packed_type"},
    {"Gelu Inverse Unique", 1, ""},
    {"GridSample", 2, "align_corners mode padding_mode"},
    {"GroupNorm", 3, "activation channels_last epsilon groups"},
    {"GroupQueryAttention", 16,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"HyperConnectionPostMix", 4, "num_branches"},
    {"HyperConnectionPreMix", 2, "num_branches reduction_scale"},
    {"LinearAttention", 6, "chunk_size kv_num_heads q_num_heads scale state_window update_rule"},
    {"LinearAttentionGate", 4, ""},
    {"MRotaryEmbedding", 4,
     "interleaved is_packed_batching mrope_layout mrope_section num_heads rotary_embedding_dim "
     "scale"},
    {"MatMulBnb4", 3, "K N block_size quant_type training_mode transB"},
    {"MatMulIntegerToFloat", 7, ""},
    {"MatMulNBits", 6, "K N accuracy_level bits block_size weight_prepacked"},
    {"MoE", 8,
     "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion "
     "swiglu_limit swiglu_limit_after_activation use_sparse_mixer"},
    {"MoEGroupRouter", 3, "group_topk n_group router_sentinel top_k topk_group"},
    {"MultiHeadAttention", 8, "mask_filter_value num_heads scale unidirectional"},
    {"MurmurHash3", 1, "positive seed"},
    {"NGramHashMapping", 7, "max_ngram_size n_head_per_ngram pad_id reset_on_eos"},
    {"QMoE", 15,
     "accuracy_level activation_alpha activation_beta activation_type block_size "
     "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k "
     "normalize_routing_weights quant_type swiglu_fusion swiglu_limit "
     "swiglu_limit_after_activation use_sparse_mixer weights_prepacked"},
    {"SparseAttention", 11,
     "do_rotary kv_num_heads num_heads rotary_interleaved scale sparse_block_size"},
    {"VarlenCausalConvWithState", 5,
     "activation delta_offset dilation group_size state_update_capacity"},
    {"VarlenNGramHashMapping", 9,
     "max_ngram_size n_head_per_ngram pad_id reset_on_eos state_update_capacity"},
    {"NGramRepeatBlock", 2, "ngram_size"},
    {"NhwcConv", 3, "auto_pad dilations group kernel_shape pads strides"},
    {"NhwcMaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads strides"},
    {"Pad", 3, "mode"},
    {"QAttention", 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"QEmbedLayerNormalization", 18, "epsilon"},
    {"QGemm", 9, "alpha transA transB"},
    {"QLinearAdd QLinearMul", 8, ""},
    {"QLinearAveragePool", 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"QLinearConcat", kAny, "axis"},
    {"QLinearConv", 9, "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"QLinearGlobalAveragePool", 5, "channels_last"},
    {"QLinearLeakyRelu", 5, "alpha"},
    {"QLinearSigmoid", 5, ""},
    {"QLinearSoftmax", 5, "axis opset"},
    {"QLinearWhere", 9, ""},
    {"QuickGelu", 1, "alpha"},
    {"RotaryEmbedding", 4, "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {"Range", 3, ""},
    {"RelativePositionBias", 3, "is_bidirectional max_distance"},
    {"ScaledSiLU", 2, "alpha"},
    {"SkipGroupNorm", 5, "activation channels_last epsilon groups"},
    {"SkipLayerNormalization", 5, "epsilon"},
    {"SkipSimplifiedLayerNormalization", 4, "epsilon"},
    {"Tokenizer", 1, "mark mincharnum pad_value separators tokenexp"},
    {"TransposeMatMul", 2, "alpha transA transB"},
    {"Trilu", 2, "upper"},
    {"UnfoldTensor", 1, "dim size step"},
};

constexpr Row kMl[] = {
    {"ArrayFeatureExtractor", 2, ""},
    {"Binarizer", 1, "threshold"},
    {"CastMap", 1, "cast_to map_form max_map"},
    {"CategoryMapper", 1, "cats_int64s cats_strings default_int64 default_string"},
    {"DictVectorizer", 1, "int64_vocabulary string_vocabulary"},
    {"FeatureVectorizer", kAny, "inputdimensions"},
    {"Imputer", 1,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"LabelEncoder", 1,
     "classes_strings default_float default_int64 default_string default_tensor keys_floats "
     "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings "
     "values_tensor"},
    {"LinearClassifier", 1,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"LinearRegressor", 1, "coefficients intercepts post_transform targets"},
    {"Normalizer", 1, "norm"},
    {"OneHotEncoder", 1, "cats_int64s cats_strings zeros"},
    {"SVMClassifier", 1,
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform "
     "prob_a prob_b rho support_vectors vectors_per_class"},
    {"SVMRegressor", 1,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho "
     "support_vectors"},
    {"Scaler", 1, "offset scale"},
    {"TreeEnsemble", 1,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
     "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
     "nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots"},
    {"TreeEnsembleClassifier", 1,
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
     "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
     "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
     "nodes_values_as_tensor post_transform"},
    {"TreeEnsembleRegressor", 1,
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
     "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
     "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
     "target_weights target_weights_as_tensor"},
    {"ZipMap", 1, "classlabels_int64s classlabels_strings"},
};

constexpr Row kTensorRt[] = {
    {"DequantizeLinear QuantizeLinear", 3, "axis block_size output_dtype"},
    {"TRT_FP8DequantizeLinear TRT_FP8QuantizeLinear", 2, "axis"},
};

constexpr Row kPreview[] = {{"FlexAttention", 3, "prob_mod scale score_mod softmax_precision"}};
constexpr Row kTraining[] = {
    {"Adagrad", kAny, "decay_factor epsilon norm_coefficient"},
    {"Adam", kAny, "alpha beta epsilon norm_coefficient norm_coefficient_post"},
    {"Momentum", kAny, "alpha beta mode norm_coefficient"},
};

/// Attributes of which only these values are supported, in any domain that has the op. Lowerings
/// look at them only on the first run, which is too late to list them or to fall back.
struct Restriction {
  std::string_view ops;
  std::string_view attributes;
  std::string_view values;
};

constexpr Restriction kRestrictions[] = {
    {"Attention QAttention", "do_rotary", "0"},
    {"CausalConvWithState",
     "channels_last input_channel_offset input_channels state_length state_update_capacity "
     "state_window",
     "0"},
    {"CausalConvWithState", "ndim", "1"},
    {"CausalConvWithState", "state_channels_last", "0 -1"},
    {"FusedConv FusedGemm", "activation",
     "Clip Elu HardSigmoid HardSwish LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid "
     "Softplus Softsign Tanh ThresholdedRelu"},
    {"GatedDeltaNet VarlenCausalConvWithState VarlenNGramHashMapping", "state_update_capacity",
     "0"},
    {"GatherBlockQuantized MatMulNBits", "bits", "2 4 8"},
    {"GroupQueryAttention", "k_quant_type v_quant_type", "NONE"},
    {"GroupQueryAttention", "qk_output", "0"},
    {"LinearAttention", "state_window", "0"},
    {"MatMulBnb4", "quant_type", "0 1"},
    {"MatMulNBits", "weight_prepacked", "0"},
    {"MoE QMoE", "activation_type", "geglu gelu identity relu relu2 silu swiglu"},
    {"MoE QMoE", "swiglu_fusion", "0 1 2"},
    {"MoE QMoE", "swiglu_limit_after_activation use_sparse_mixer", "0"},
    {"QMoE",
     "expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits",
     "2 4 8"},
    {"QMoE", "quant_type", "int"},
    {"QAttention", "past_present_share_buffer", "0"},
    {"MRotaryEmbedding RotaryEmbedding", "is_packed_batching", "0"},
    {"SkipGroupNorm", "channels_last", "1"},

    {"Attention", "qk_matmul_output_mode", "0 1 2 3"},
    {"AveragePool Conv ConvInteger ConvTranspose ConvTransposeWithDynamicPads FusedConv LpPool "
     "MaxPool NhwcConv NhwcMaxPool QLinearAveragePool QLinearConv",
     "auto_pad", "NOTSET SAME_LOWER SAME_UPPER VALID"},
    {"BitShift", "direction", "LEFT RIGHT"},
    {"CDist", "metric", "euclidean sqeuclidean"},
    {"Cast CastLike", "round_mode", "down nearest up"},
    {"CastMap", "cast_to", "TO_FLOAT TO_INT64 TO_STRING"},
    {"CastMap", "map_form", "DENSE SPARSE"},
    {"CausalConvWithState VarlenCausalConvWithState", "activation", "none silu swish"},
    {"CropAndResize", "mode", "bilinear nearest"},
    {"DepthToSpace SpaceToDepth", "mode", "CRD DCR"},
    {"DynamicQuantizeLSTM GRU LSTM RNN", "direction", "bidirectional forward reverse"},
    {"GatedDeltaNet", "beta_activation", "none sigmoid"},
    {"GatedDeltaNet", "gate_activation", "kda none qwen sigmoid softplus"},
    {"GatedDeltaNet LinearAttention", "update_rule", "delta gated gated_delta linear"},
    {"GatedRMSNorm", "activation", "sigmoid silu swish"},
    {"GeGLU Gelu", "approximate", "none tanh"},
    {"GridSample", "mode", "bicubic bilinear cubic linear nearest"},
    {"GridSample", "padding_mode", "border reflection zeros"},
    {"LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsembleClassifier "
     "TreeEnsembleRegressor",
     "post_transform", "LOGISTIC NONE PROBIT SOFTMAX SOFTMAX_ZERO"},
    {"LpNormalization", "p", "1 2"},
    {"Momentum", "mode", "nesterov standard"},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "reduction", "mean none sum"},
    {"Normalizer", "norm", "L1 L2 MAX"},
    {"Pad", "mode", "constant edge reflect wrap"},
    {"Resize", "coordinate_transformation_mode",
     "align_corners asymmetric half_pixel half_pixel_symmetric pytorch_half_pixel "
     "tf_crop_and_resize tf_half_pixel_for_nn"},
    {"Resize", "keep_aspect_ratio_policy", "not_larger not_smaller stretch"},
    {"Resize", "nearest_mode", "ceil floor round_prefer_ceil round_prefer_floor"},
    {"Resize Upsample", "mode", "bilinear cubic linear nearest"},
    {"RoiAlign", "coordinate_transformation_mode", "half_pixel output_half_pixel"},
    {"RoiAlign", "mode", "avg max"},
    {"SVMClassifier SVMRegressor", "kernel_type", "LINEAR POLY RBF SIGMOID"},
    {"ScatterElements ScatterND", "reduction", "add max mean min mul none"},
    {"StringNormalizer", "case_change_action", "LOWER NONE UPPER"},
    {"TensorScatter", "mode", "circular linear"},
    {"TfIdfVectorizer", "mode", "IDF TF TFIDF"},
    {"TreeEnsemble", "aggregate_function", "0 1 2 3"},
    {"TreeEnsemble", "post_transform", "0 1 2 3 4"},
    {"TreeEnsembleRegressor", "aggregate_function", "AVERAGE MAX MIN SUM"},
};

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  for (std::size_t start = 0; start < text.size(); start += words.back().size() + 1) {
    words.push_back(text.substr(start, text.find(' ', start) - start));
  }
  return words;
}

bool contains(const std::vector<std::string_view>& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::optional<std::string> breach_of(const std::vector<std::string_view>& values,
                                     std::string_view name, const NodeView& node) {
  if (!node.has_attribute(name)) return std::nullopt;
  const bool is_number = std::isdigit(values.front().front()) != 0;
  const std::string value = is_number ? std::to_string(node.attribute<std::int64_t>(name))
                                      : node.attribute<std::string>(name);
  if (value.empty() || contains(values, value)) return std::nullopt;
  return fmt::format("{} = {} is not supported, only {}", name, value, fmt::join(values, ", "));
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
    add(kMlDomain, kMl);
    add(kTensorRtDomain, kTensorRt);
    add("ai.onnx.preview", kPreview);
    add("ai.onnx.preview.training", kTraining);
    for (const Restriction& restriction : kRestrictions) {
      const std::vector ops = words_of(restriction.ops);
      for (auto& [key, signature] : all) {
        if (!contains(ops, key.second)) continue;
        for (const std::string_view name : words_of(restriction.attributes)) {
          if (contains(signature.attributes, name))
            signature.values[name] = words_of(restriction.values);
        }
      }
    }
    return new auto(std::move(all));
  }();
  const auto found = by_name.find({domain, op});
  return found == by_name.end() ? nullptr : &found->second;
}

Names unsupported_parts(const NodeView& view) {
  const NodeDef& node = view.node();
  const Signature* known = find_signature(node.domain, node.op_type);
  if (known == nullptr) fail("its op has no signature");
  Names parts;
  const auto is_named = [](const std::string& name) { return !name.empty(); };
  const auto extra = std::find_if(
      node.inputs.begin() + std::min<std::int64_t>(known->inputs, std::ssize(node.inputs)),
      node.inputs.end(), is_named);
  if (extra != node.inputs.end()) {
    parts.push_back(
        fmt::format("input {} (\"{}\") is not supported", extra - node.inputs.begin(), *extra));
  }
  for (const auto& [name, value] : node.attributes) {
    // ONNX leaves names that start with two underscores to tools.
    if (name.starts_with("__") || contains(known->attributes, name)) continue;
    parts.push_back(fmt::format("attribute \"{}\" is not supported", name));
  }
  for (const auto& [name, values] : known->values) {
    if (auto breach = breach_of(values, name, view)) parts.push_back(std::move(*breach));
  }
  try {
    if (node.schema->check != nullptr) node.schema->check(view);
  } catch (const Error& error) {
    parts.emplace_back(error.what());
  }
  return parts;
}

}  // namespace roost::onnx
