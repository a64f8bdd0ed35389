// The rewrites, a file each. pipeline.cpp gives their order.
#pragma once

#include "graph/backend.h"
#include "passes/origins.h"
#include "passes/rewrite.h"

namespace roost {

/// Computes a map of broadcast operands once, and broadcasts the result.
std::optional<Value> hoist_broadcast(Value node, const Uses& uses);

/// Zeros that are put round a convolution's input become its own padding.
std::optional<Value> absorb_padding(Value node, const Uses& uses);

/// Spelled-out forms become composite ops.
std::optional<Value> recognize_gelu(Value node, const Uses& uses);
std::optional<Value> recognize_norm(Value node, const Uses& uses);
std::optional<Value> recognize_attention(Value node, const Uses& uses);

/// Attention over rows that are gathered from a pool reads them where they lie.
std::optional<Value> attend_in_pages(Value node, const Uses& uses);

/// Codes that are dequantized, perhaps moved or pooled, and quantized alike again, stay codes.
std::optional<Value> keep_codes(Value node, const Uses& uses);

/// A float32 MatMul or Conv of two dequantized operands, as QDQ files have them, becomes one of
/// their codes, times their scales. That is if the back end has a kernel for it.
std::optional<Value> recognize_byte_gemm(Value node, const Backend& backend);

/// Tells attention which keys its mask hides from each query, so that kernels skip them.
std::optional<Value> find_visible_keys(Value node, const Uses& uses);

/// A roll, such as a shift of windows or the half-turn of a rotary embedding, becomes a gather.
std::optional<Value> rotate_by_gather(Value node, const Uses& uses);

/// Runs the float32 matmuls, convolutions and attention of a model in float16.
Values narrow_to_float16(const Values& outputs);

/// Computes a node in the order in which its input lies in memory. This is the whole layout
/// pass: the transposes round a convolution travel on until they meet and cancel.
std::optional<Value> follow_layout(Value node, const Uses& uses);

/// A group or an instance norm sums up its statistics where the data lies. It is a part of the
/// above, since it needs the layouts before it and decides those after it.
std::optional<Value> normalize_channels_last(Value node, const Uses& uses);

/// Maps that read a reshape which would need a copy are computed in the shape from before it.
Values refine_maps(const Values& outputs);

/// Matmuls of one input by several constant matrices become one wide matmul.
Values merge_projections(const Values& outputs, MergedOrigins& origins);

/// Interleaves the two halves of a gated layer's weights, if its GEMM can then apply the gate.
Values pair_gated_columns(const Values& outputs, const Backend& backend);

/// Computes the chosen ones of the values that depend on constants alone.
Values fold_constants(const Values& outputs, bool (*chosen)(Value));

}  // namespace roost
