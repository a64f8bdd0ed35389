// What a device cannot compute. Every device stores, moves and selects every dtype.
#pragma once

#include <optional>
#include <string>

#include "backends/vulkan/device/target.h"
#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost::vulkan {

bool is_computable(Value node, const Target& target);

/// The first thing in the step that the device lacks, such as "exp on float64".
std::optional<std::string> what_is_missing(const Step& step, const Target& target);

}  // namespace roost::vulkan
