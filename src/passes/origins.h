#pragma once

#include <set>
#include <unordered_map>

namespace roost {

/// A node has one origin. Where a rewrite makes one node do the work of several that stood side by
/// side, this gives their origins, under that of the new node.
using MergedOrigins = std::unordered_map<int, std::set<int>>;

}  // namespace roost
