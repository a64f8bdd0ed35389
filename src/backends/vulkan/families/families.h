// Vulkan's own families of kernels, a file each.
#pragma once

#include "backends/gpu/codegen/teams.h"
#include "backends/gpu/families/gemv.h"
#include "backends/vulkan/codegen/shader_writer.h"

namespace roost::vulkan {

extern const Family kGemv, kGemm, kAttention;

/// Every shader for GEMMs wants a weight's columns as lines, so one copy of it serves them all.
Value with_weight_in_lines(Value node, const Target& target);

}  // namespace roost::vulkan
