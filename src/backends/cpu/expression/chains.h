// Which operations of an expression run as one chain, with no store between them.
#pragma once

#include <vector>

#include "backends/cpu/expression/code.h"

namespace roost::cpu {

/// The link that does this to lanes, or none.
std::vector<simd::Link> links_of(Function function, DType lane);
std::vector<simd::Link> links_of_cast(DType from, DType to);

/// Joins each operation that has links to the one before it, where nothing else reads that one.
/// `shape` is the expression's.
void join_chains(Code& code, const Dims& shape);

}  // namespace roost::cpu
