#include "backends/cpu/kernels/kernel.h"

#include "backends/cpu/kernels/ordered.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/quantized_matmul.h"
#include "backends/cpu/kernels/recurrence.h"
#include "backends/cpu/kernels/winograd.h"
#include "tensor/device_state.h"

namespace roost::cpu {

BufferPtr RunContext::allocate(std::int64_t bytes) const {
  return host_device().state().allocate(bytes, queue);
}

KernelPtr bind_kernel(const StepBinding& binding) {
  const Op& op = binding.step.op;
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    const bool seeks_position =
        reduce->reduction == Reduction::argmax || reduce->reduction == Reduction::argmin;
    return seeks_position ? bind_arg_reduce(binding) : bind_reduce(binding);
  }
  if (std::holds_alternative<Conv>(op)) {
    if (binding.packed_weight != nullptr && suits_winograd(binding.step))
      return bind_winograd(binding);
    return is_depthwise(binding.step) ? bind_depthwise(binding) : bind_conv(binding);
  }
  if (const auto* matmul = std::get_if<MatMul>(&op))
    return matmul->is_quantized() ? bind_quantized_matmul(binding) : bind_matmul(binding);
  if (std::holds_alternative<Concat>(op)) return bind_concat(binding);
  if (std::holds_alternative<Append>(op)) return bind_append(binding);
  if (std::holds_alternative<Scan>(op)) return bind_scan(binding);
  if (std::holds_alternative<Sort>(op)) return bind_sort(binding);
  if (std::holds_alternative<Scatter>(op)) return bind_scatter(binding);
  if (std::holds_alternative<Pool>(op)) return bind_pool(binding);
  if (std::holds_alternative<Attention>(op)) return bind_attention(binding);
  if (std::holds_alternative<Recurrence>(op)) return bind_recurrence(binding);
  if (std::holds_alternative<Map>(op)) return bind_map(binding);
  return bind_rowwise(binding);
}

void write_all(const RunContext& context, const Formula& formula, MutableBlock to) {
  const Tiling tiling = Tiling::of(formula);
  parallel_for(context.threads, tiling.count(), [&](std::int64_t task) {
    const Tile tile = tiling[task];
    formula.write(context, tile, to.from(tile.row, tile.column * formula.element_bytes()));
  });
}

}  // namespace roost::cpu
