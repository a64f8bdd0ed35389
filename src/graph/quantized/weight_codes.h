// A MatMul by constants that the model dequantizes, as one by their packed codes.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/build.h"

namespace roost {

constexpr int kWordBits = 32;

/// B as blocks of codes in uint8, which fill whole words, with float32 scales and any zero points
/// in uint8. Nothing if the node is no such MatMul. A scale that serves a whole column is repeated
/// for each `column_block` codes; 0 makes the column one block.
std::optional<Factor> weight_codes(Value node, std::int64_t column_block = 0);

/// The node, with these in the place of its B.
Value times_codes(Value node, const Factor& codes);

}  // namespace roost
