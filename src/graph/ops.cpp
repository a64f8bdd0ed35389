#include "graph/ops.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/tensor_state.h"

namespace roost {

std::string_view name_of(Function function) {
  static constexpr std::string_view kNames[] = {
      "copy",    "cast",       "bitcast",     "neg",   "abs",     "bit_not",    "is_nan",  "floor",
      "ceil",    "round",      "sqrt",        "exp",   "expm1",   "log",        "log1p",   "sin",
      "cos",     "tan",        "asin",        "acos",  "atan",    "sinh",       "cosh",    "tanh",
      "asinh",   "acosh",      "atanh",       "erf",   "sigmoid", "gelu",       "add",     "sub",
      "mul",     "div",        "rem",         "pow",   "min",     "max",        "bit_and", "bit_or",
      "bit_xor", "shift_left", "shift_right", "equal", "less",    "less_equal", "select"};
  static_assert(std::size(kNames) == static_cast<std::size_t>(Function::select) + 1);
  return kNames[static_cast<std::size_t>(function)];
}

std::string_view name_of(Reduction reduction) {
  static constexpr std::string_view kNames[] = {"sum", "mean",   "product", "max",
                                                "min", "argmax", "argmin"};
  return kNames[static_cast<std::size_t>(reduction)];
}

std::string_view name_of(const Op& op) {
  static constexpr std::string_view kNames[] = {
      "Input",   "Constant", "DimValues", "Iota",      "View",       "Map",
      "Gather",  "Reduce",   "Concat",    "Append",    "Scan",       "Sort",
      "Scatter", "MatMul",   "Conv",      "Pool",      "Scanned",    "Carried",
      "Loop",    "Softmax",  "Norm",      "GroupNorm", "Recurrence", "Attention"};
  static_assert(std::size(kNames) == std::variant_size_v<Op>);
  return kNames[op.index()];
}

bool is_loop_op(const Op& op) {
  return std::holds_alternative<Scanned>(op) || std::holds_alternative<Carried>(op) ||
         std::holds_alternative<Loop>(op);
}

bool updates_input(const Op& op) {
  const auto* scatter = std::get_if<Scatter>(&op);
  return scatter != nullptr && scatter->in_place;
}

bool appends_to_input(const Op& op) {
  const auto* scatter = std::get_if<Scatter>(&op);
  return scatter != nullptr ? scatter->appends : std::holds_alternative<Append>(op);
}

std::optional<int> Attention::position_of(Operand operand) const {
  const auto found = std::find(operands.begin(), operands.end(), operand);
  if (found == operands.end()) return std::nullopt;
  return static_cast<int>(found - operands.begin());
}

const Window* window_of(const Op& op) {
  if (const auto* conv = std::get_if<Conv>(&op)) return &conv->window;
  const auto* pool = std::get_if<Pool>(&op);
  return pool != nullptr ? &pool->window : nullptr;
}

const Contraction* contraction_of(const Op& op) {
  if (const auto* matmul = std::get_if<MatMul>(&op)) return matmul;
  return std::get_if<Conv>(&op);
}

DType accumulator_for(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_float(dtype) ? DType::float32 : DType::int32;
}

bool Constant::operator==(const Constant& other) const {
  if (packed != other.packed) return false;
  if (tensor.dtype() != other.tensor.dtype() || tensor.shape() != other.tensor.shape())
    return false;
  const std::byte* mine = tensor.state().data();
  const std::byte* theirs = other.tensor.state().data();
  if (mine == theirs || tensor.size() == 0) return true;
  return tensor.size() <= kComparedByContent &&
         std::memcmp(mine, theirs, tensor.size() * size_of(tensor.dtype())) == 0;
}

}  // namespace roost
