#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// The cast goes under any view, where it can join the kernel that makes the value.
Value narrowed(Value value, bool saturate) {
  if (const auto* outer = value.as<View>()) {
    return view(narrowed(value.input(0), saturate), outer->layout);
  }
  if (is_map(value, Function::cast) && value.input(0).dtype() == DType::float16) {
    return value.input(0);
  }
  constexpr double kLargest = 65504;
  return cast(saturate ? maximum(value, -kLargest) : value, DType::float16);
}

}  // namespace

// Norms, softmax and the residual stream stay in float32, where they cannot overflow.
std::optional<Value> narrow_to_float16(Value node, const Uses& /*uses*/) {
  const bool product =
      node.as<MatMul>() != nullptr || node.as<Conv>() != nullptr || node.as<Attention>() != nullptr;
  if (!product || node.dtype() != DType::float32 || node.node().constant) return std::nullopt;
  constexpr std::size_t kMask = 3;  // Holds the lowest float32, which must not become -inf.
  Values inputs;
  for (const Value input : node.node().inputs) {
    inputs.push_back(narrowed(input, inputs.size() == kMask));
  }
  return cast(node.graph().add(node.node().op, std::move(inputs), DType::float16, node.shape()),
              DType::float32);
}

}  // namespace roost
