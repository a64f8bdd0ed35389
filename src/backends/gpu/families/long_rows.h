#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost::gpu {

/// The most elements that one block sorts.
constexpr int kLongestSortedRow = 2048;

/// A Scan or a Sort whose rows are too long for one block, as several steps over shorter rows.
/// Nothing for any other node.
std::optional<Value> split_long_rows(Value node);

}  // namespace roost::gpu
