#include "backends/vulkan/adapt.h"

#include <algorithm>

#include "backends/gpu/fusing.h"
#include "backends/gpu/long_rows.h"
#include "backends/gpu/product_form.h"
#include "backends/gpu/restate.h"
#include "backends/vulkan/abilities.h"
#include "backends/vulkan/codegen/generators.h"
#include "graph/build.h"

namespace roost::vulkan {
namespace {

// The CPU gets a step that has this node, its neighbours of the same kind, and nothing else.
Value set_apart(Value node, const Target& target) {
  const auto apart = [&](Value input) {
    if (is_map(input, Function::copy)) {
      return is_computable(input.input(0), target) ? input : input.input(0);
    }
    const Value source = under_view(input);
    const bool is_stored =
        source.node().constant || source.node().inputs.empty() || is_map(source, Function::copy);
    return is_stored ? input : view(copy(source), layout_of(input));
  };
  Values inputs = node.node().inputs;
  std::transform(inputs.begin(), inputs.end(), inputs.begin(), apart);
  return copy(with_inputs(node, std::move(inputs)));
}

// Every shader for products wants a weight's columns as lines, so one copy of it serves them all.
Value with_weight_in_lines(Value matmul) {
  if (matmul.as<MatMul>() == nullptr || !matmul.input(1).node().constant) return matmul;
  const Value lines = aligned_lines(move_axis(matmul.input(1), -1, -2));
  return with_inputs(matmul, {matmul.input(0), move_axis(lines, -1, -2)});
}

Value with_dense_filters(Value node) {
  const auto* conv = node.as<Conv>();
  const Value filters = node.input(1);
  if (conv == nullptr || is_depthwise(*conv, filters.shape()) || layout_of(filters).is_dense()) {
    return node;
  }
  return with_inputs(node, {node.input(0), copy(filters)});
}

Value adapt_attention(Value node, bool matrices) {
  Values inputs = node.node().inputs;
  // A mask that all queries share is one short line, and its spans would cost three more launches.
  if (inputs.size() > 4 && layout_of(inputs[3]).strides[2] == 0) inputs.pop_back();
  if (matrices && node.input(1).dim(3).hint() % 16 == 0 && node.dim(3).hint() % 16 == 0) {
    for (const int i : {1, 2}) inputs[i] = aligned_lines(inputs[i]);
  }
  return with_inputs(node, std::move(inputs));
}

}  // namespace

bool runs_as_matvec(Value node) {
  constexpr std::int64_t kFewRows = 8;
  if (!multiplies_by_weights(node)) return false;
  const auto* quantized = node.as<QuantizedMatMul>();
  const Value x = node.input(0);
  if (quantized == nullptr) return suits_matvec(node.dtype(), x.shape(), layout_of(node.input(1)));
  return node.dtype() != DType::float64 && quantized->bits >= 4 &&
         quantized->block * quantized->bits % 128 == 0 && x.dim(1).is_constant() &&
         x.dim(1).hint() > 0 && node.guards().less_equal(x.dim(0), kFewRows);
}

std::optional<Value> adapt_for(const Target& target, Value node) {
  if (!node.node().constant && !is_computable(node, target)) return set_apart(node, target);
  if (const std::optional<Value> steps = split_long_rows(node)) return steps;
  if (!has_work(node)) return std::nullopt;
  const bool matrices = uses_matrices(node.dtype(), target);
  if (node.as<MatMul>() != nullptr) {
    return with_weight_in_lines(
        adapt_matmul(node, matrices && !runs_as_matvec(node)).value_or(node));
  }
  if (const auto* conv = node.as<Conv>()) {
    return with_dense_filters(adapt_conv(node, *conv, matrices).value_or(node));
  }
  if (node.as<Pool>() != nullptr) return adapt_pool(node);
  if (node.as<Attention>() != nullptr) return adapt_attention(node, matrices);
  if (const auto* concat = node.as<Concat>()) {
    return concat_in_groups(node.node().inputs, concat->axis);
  }
  return std::nullopt;
}

}  // namespace roost::vulkan
