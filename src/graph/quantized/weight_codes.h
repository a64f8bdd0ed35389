// A MatMul by constants that the model dequantizes, as one by their packed codes.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/build.h"

namespace roost {

struct CodeLimits {
  int fewest_bits = 2;
  /// For scales that serve a whole column; 0 makes that one block.
  std::int64_t column_block = 0;
};

/// B as blocks of codes in uint8, which fill whole words of 32 bits, with float32 scales and any
/// zero points in uint8. Nothing if the node is no such MatMul.
std::optional<Factor> weight_codes(Value node, const CodeLimits& limits);

/// The node, with these in the place of its B.
Value times_codes(Value node, const Factor& codes);

}  // namespace roost
