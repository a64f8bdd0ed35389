// Quantized models arrive as int32 products of 8-bit codes less their zero points. This back end
// restates those as a MatMul or a Conv whose inputs are narrower than its int32 result: uint8 by
// int8, or int16 by int16. Their depth, or the channels of a group, fill whole 32-bit words.
#pragma once

#include <optional>

#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost::cpu {

/// A Conv of bytes has this one more input: the scalar that stands in its padding.
constexpr std::size_t kPaddingInput = 2;

/// An equal computation on narrow integers, if the node is such a product.
std::optional<Value> narrow_integer_product(Value node);

/// How many terms of the depth lie in a word; 1 for any step that is not a narrowed product.
int terms_per_word(const Step& step);

}  // namespace roost::cpu
