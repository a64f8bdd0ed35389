#pragma once

#include <optional>

#include "onnx/op_context.h"

namespace roost::onnx {

/// The operands of linear attention, as [batch, head, token, feature] in the type to compute in.
struct LinearOperands {
  Value q;
  Value k;
  Value v;
  /// A matrix for each head of the values, [batch, head, key feature, value feature].
  Value past;
  /// The logarithm of what a token leaves of the state, and the rate of the delta rule.
  std::optional<Value> decay;
  std::optional<Value> beta;
};

/// Raises an Error unless inputs 4 and 5, decay and beta, are those that "update_rule" uses.
void check_update_rule(const OpContext& op);

/// The unscaled output, the last state, and the state after each token, along axis 1.
Values linear_attention(const LinearOperands& in);

}  // namespace roost::onnx
