// What a device cannot compute. Every device stores, moves and selects every dtype.
#pragma once

#include <optional>
#include <string>

#include "backends/gpu/target.h"
#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost::gpu {

bool is_computable(Value node, const Target& target);

/// A node that is not computable, between copies. The CPU then gets a step that has this node, its
/// neighbours of the same kind, and nothing else.
Value set_apart(Value node, const Target& target);

/// The first thing in the step that the device lacks, such as "exp on float64".
std::optional<std::string> what_is_missing(const Step& step, const Target& target);

}  // namespace roost::gpu
