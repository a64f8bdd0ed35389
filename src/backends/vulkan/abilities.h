// What a device cannot compute. Every device stores, moves and selects every dtype.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backends/vulkan/device/target.h"
#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost::vulkan {

bool is_computable(Value node, const Target& target);

/// The first thing in the step that the device lacks, such as "exp on float64".
std::optional<std::string> what_is_missing(const Step& step, const Target& target);

/// Shaders count positions in 32 bits, as both drivers that were tried miscompile 64-bit ones.
void refuse_large_tensors(Schedule schedule, Guards& guards, std::string_view device);

}  // namespace roost::vulkan
