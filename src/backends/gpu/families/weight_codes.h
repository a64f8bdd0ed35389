// Constant weights as blocks of codes, which GEMV and GEMM dequantize as they read them.
#pragma once

#include <optional>

#include "backends/gpu/families/family.h"

namespace roost::gpu {

/// Whether it is a MatMul by constant codes that lie in a line for each column, in blocks of a
/// multiple of 16.
bool has_lines_of_codes(Value node);

/// A MatMul by codes, or by constants that the model dequantizes, as one by lines of codes that are
/// whole 16-byte pieces. Nothing for any other node, or one that is so already.
std::optional<Value> with_weight_codes(Value node);

/// Aligned runs of so many codes share a scale: 16, 32 or 64.
int scale_run(const CodeFormat& format);

/// For a MatMul by such lines, writes kBits, kBlock, kScaleRun, kHasZeros, kHasCodebook,
/// kInFragments, the pointers codes, scales and zeros, and any codebook as lists of bits: CODEBOOK
/// in float32, and HALF_CODEBOOK in float16.
void write_codes(KernelWriter& writer, const Step& step, bool in_fragments = false);

}  // namespace roost::gpu
