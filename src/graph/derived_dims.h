#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace roost {

/// A longer list is fixed, and gets no symbols.
constexpr std::int64_t kMostDerivedDims = 64;

/// One of the row-major elements, as a scalar that depends on as little as can be seen. So in a
/// shape that went through floats, a constant is still a constant.
Value element_of(Value x, std::int64_t position);

/// The elements as integers. What is no polynomial of the symbols becomes a *derived symbol*, which
/// the host computes for each feed, from the other symbols and from any inputs that it depends on.
/// A bool is a constant, under a guard.
Dims derived_dims(Value x);

}  // namespace roost
