// Vulkan's own families of kernels, a file each.
#pragma once

#include "backends/gpu/codegen/teams.h"
#include "backends/gpu/families/gemv.h"
#include "backends/vulkan/codegen/shader_writer.h"

namespace roost::vulkan {

extern const Family kWindow, kGemv, kGemm, kAttention;

/// The GEMV's variants, if a step has come to suit it now that its sizes are built in.
std::optional<Variants> as_gemv(const Step& step, const CodegenContext& context);

/// Every shader for GEMMs wants a weight's columns as lines, so one copy of it serves them all.
Value with_weight_in_lines(Value node);

}  // namespace roost::vulkan
