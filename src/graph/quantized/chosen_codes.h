// A batch of GEMMs that each choose their quantized weights from a stack, as experts do.
#pragma once

#include <optional>

#include "graph/build.h"

namespace roost {

struct ChosenCodes {
  /// Each part is [matrices, columns, its length along the depth].
  Factor stack;
  /// [batch]. They are clamped.
  Value choices;
};

/// `x`, [batch, rows, depth], times the chosen matrices: a MatMul whose weights are gathers.
Value multiply_by_chosen(Value x, const ChosenCodes& weights);

/// The weights, if the node is such a MatMul.
std::optional<ChosenCodes> chosen_codes_of(Value node);

/// The same result from core ops, which unpack the codes as they read them.
Value decompose_chosen(Value x, const ChosenCodes& weights);

}  // namespace roost
