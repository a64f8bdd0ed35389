// The two ways to multiply, in the terms of shaders/gemm.glsl.
#pragma once

#include "backends/gpu/families/gemm.h"
#include "backends/vulkan/families/families.h"

namespace roost::vulkan {

struct TileSize {
  int rows = 0;
  int columns = 0;
  int depth = 0;
};

/// Includes gemm.glsl with all that it needs; a thread's results come in runs of `run`.
void write_gemm(ShaderWriter& writer, const Step& step, const GemmForm& form, const TileSize& tile,
                int run);

/// Includes codes.glsl, to be read in runs of `run`. It needs the size depth().
void write_code_loader(ShaderWriter& writer, const Step& step, int run);

Variants register_gemms(const Step& step, const CodegenContext& context);
/// None unless the device has cooperative matrices, and both operands suit them.
Variants matrix_gemms(const Step& step, const CodegenContext& context);

}  // namespace roost::vulkan
