#include <algorithm>

#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/assumptions.h"

namespace roost::cuda {
namespace {

// Backend::fuses_input and fuses_norm allow these fusions only where this is true.
bool is_matvec(const Step& step, const Context& context) {
  if (std::holds_alternative<QuantizedMatMul>(step.op)) return true;
  if (!std::holds_alternative<MatMul>(step.op)) return false;
  const Access* right = step.inputs[1].as_load();
  return right != nullptr && context.slots[right->slot].kind == Slot::Kind::constant &&
         suits_matvec(step.dtype, step.inputs[0].shape, right->layout, context.target);
}

std::vector<Kernel> candidates(const Step& step, const Context& context, std::size_t most) {
  const Op& op = step.op;
  if (std::holds_alternative<Map>(op)) return {map_kernel(step, context)};
  if (std::holds_alternative<Concat>(op) || std::holds_alternative<Append>(op))
    return {concat_kernel(step, context)};
  if (std::holds_alternative<Reduce>(op)) return {reduce_kernel(step, context)};
  if (std::holds_alternative<Scan>(op)) return {scan_kernel(step, context)};
  if (std::holds_alternative<Sort>(op)) return {sort_kernel(step, context)};
  if (std::holds_alternative<Scatter>(op)) return {scatter_kernel(step, context)};
  if (std::holds_alternative<Attention>(op)) return attention_kernels(step, context);
  if (std::holds_alternative<Softmax>(op) || std::holds_alternative<Norm>(op)) {
    return row_kernels(step, context);
  }
  if (is_matvec(step, context)) return matvec_kernels(step, context);
  const auto* conv = std::get_if<Conv>(&op);
  if (std::holds_alternative<Pool>(op) ||
      (conv != nullptr && is_depthwise(*conv, step.inputs[1].shape))) {
    return window_kernels(step, context);
  }
  return product_kernels(step, context, most);
}

}  // namespace

std::vector<Kernel> kernels_for(const Step& step, const Context& context, std::size_t most) {
  std::vector<Kernel> kernels = candidates(step, context, most);
  if (kernels.size() > most) kernels.resize(most);
  return kernels;
}

bool DriftTable::drifts(const Dim& dim) const {
  if (symbols.empty()) return false;
  return depends_on(dim, symbols);
}

bool suits_matvec(DType dtype, const Dims& left, const Layout& right, const Target& target) {
  constexpr std::int64_t kFewRows = 2;
  return uses_tensor_cores(dtype, target, true) && left.size() == 2 && left[0].is_constant() &&
         left[1].is_constant() && is_fixed(right) &&
         left[0].hint() <= std::min(most_matvec_rows(dtype, left[1].hint()), kFewRows);
}

bool uses_tensor_cores(DType dtype, const Target& target, bool tf32) {
  return target.architecture >= 80 &&
         (dtype == DType::float16 || dtype == DType::bfloat16 || (dtype == DType::float32 && tf32));
}

}  // namespace roost::cuda
