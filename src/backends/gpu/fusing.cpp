#include "backends/gpu/fusing.h"

#include <algorithm>

#include "graph/build.h"

namespace roost::gpu {

bool multiplies_by_weights(Value node) {
  const bool quantized = node.as<QuantizedMatMul>() != nullptr;
  if ((!quantized && node.as<MatMul>() == nullptr) || node.node().constant) return false;
  const Values& inputs = node.node().inputs;
  return std::all_of(inputs.begin() + 1, inputs.end(), [&](Value x) {
    // One view at most, and none for codes and scales.
    return x.node().constant && (!quantized || layout_of(x).is_dense()) &&
           (x.as<View>() == nullptr || x.input(0).as<View>() == nullptr) && !known_scalar(x);
  });
}

bool is_spanned_mask(Value attention, int input) {
  return input == 3 && attention.node().inputs.size() > 4;
}

bool fuses_into_other_ops(Value node) {
  if (node.as<Pool>() == nullptr) return node.as<Conv>() == nullptr;
  // Windows overlap, so anything dearer than a cast is better computed once.
  const Value source = node.input(0);
  return is_map(under_view(source), Function::cast);
}

}  // namespace roost::gpu
