#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost {

/// The elements of a node that computes on a few integers that are all known, as exported models
/// do with shapes. Nothing if it does anything else.
std::optional<Dims> fold_shape_arithmetic(const Node& node);

}  // namespace roost
