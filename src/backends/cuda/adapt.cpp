#include "backends/cuda/adapt.h"

#include <utility>

#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/fusing.h"
#include "backends/gpu/long_rows.h"
#include "backends/gpu/restate.h"
#include "graph/build.h"

namespace roost::cuda {

bool runs_as_matvec(const Target& target, Value node) {
  const auto* quantized = node.as<QuantizedMatMul>();
  if (!multiplies_by_weights(node)) return false;
  const Value x = node.input(0);
  if (quantized == nullptr)
    return suits_matvec(node.dtype(), x.shape(), layout_of(node.input(1)), target);
  return uses_tensor_cores(node.dtype(), target, true) && quantized->bits >= 4 &&
         quantized->block * quantized->bits % 128 == 0 && x.dim(1).is_constant() &&
         node.guards().less_equal(x.dim(0), most_matvec_rows(node.dtype(), x.dim(1).hint()));
}

std::optional<Value> adapt_for(const Target& target, bool tf32, Value node) {
  if (const std::optional<Value> steps = split_long_rows(node)) return steps;
  if (!has_work(node)) return std::nullopt;
  const Values& inputs = node.node().inputs;
  const bool tensor_cores = uses_tensor_cores(node.dtype(), target, tf32);
  if (runs_as_matvec(target, node)) return std::nullopt;
  if (node.as<MatMul>() != nullptr) return adapt_matmul(node, tensor_cores);
  if (const auto* conv = node.as<Conv>()) return adapt_conv(node, *conv, tensor_cores);
  if (node.as<Pool>() != nullptr) return adapt_pool(node);
  if (const auto* concat = node.as<Concat>()) return concat_in_groups(inputs, concat->axis);
  if (node.as<Attention>() == nullptr) return std::nullopt;
  Values aligned = inputs;
  const int first = has_few_queries(node.dtype(), inputs[0].shape(), inputs[2].shape()) ? 1 : 0;
  for (int i = first; i < 3; ++i) aligned[i] = aligned_lines(aligned[i]);
  return with_inputs(node, std::move(aligned));
}

}  // namespace roost::cuda
