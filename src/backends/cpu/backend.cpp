#include "backends/cpu/backend.h"

#include "backends/cpu/bottlenecks.h"
#include "backends/cpu/coded_gemm.h"
#include "backends/cpu/executable.h"
#include "backends/cpu/integer_gemm.h"
#include "backends/cpu/kernels/recurrence.h"
#include "graph/quantized/byte_gemm.h"
#include "graph/quantized/chosen_codes.h"
#include "tensor/cpu_count.h"

namespace roost::cpu {
namespace {

// A GEMM's tables grow with its depth, which only the memory of its operand bounds.
Value store_repeated_depth(Value node) {
  constexpr std::int64_t kShortDepth = 1 << 16;
  if (node.as<MatMul>() == nullptr) return node;
  Values inputs = node.node().inputs;
  const std::int64_t stored = element_count(viewed(inputs[0]).shape()).hint();
  if (inputs[0].dim(-1).hint() <= std::max(stored, kShortDepth)) return node;
  inputs[0] = map(Function::copy, inputs[0]);
  return node.graph().add(node.node().op, std::move(inputs), node.dtype(), node.shape());
}

// An input that a kernel reads many times is better computed once, by a step of its own.
std::uint32_t computed_inputs(Value node) {
  if (chosen_codes_of(node)) return Absorbs::kAllInputs;
  if (const auto* matmul = node.as<MatMul>()) return Absorbs::input(matmul->b_format ? 0 : 1);
  if (const auto* attention = node.as<Attention>())
    return Absorbs::input(0) | spanned_bias(*attention);
  if (const auto* conv = node.as<Conv>()) {
    const bool reads_once = conv->groups == 1 && is_pointwise(conv->window, node.input(0).shape());
    return reads_once && is_plain_contraction(node) ? Absorbs::input(0) : 0;
  }
  return window_of(node.node().op) == nullptr ? Absorbs::kAllInputs : 0;
}

bool takes_placement(Value node) {
  const Op& op = node.node().op;
  return contraction_of(op) != nullptr || window_of(op) != nullptr || node.as<Concat>() != nullptr;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, ConstantStorage storage)
      : threads_(threads > 0 ? threads : usable_cpu_count()), storage_(storage) {}

  // Its kernels go by the op, so all are of one family.
  std::optional<Match> select(Value node) const override {
    if (is_small_recurrence(node)) return Match{.absorbs = {.inputs = Absorbs::kAllInputs}};
    if (node.as<GroupNorm>() != nullptr || node.as<Recurrence>() != nullptr) return std::nullopt;
    const bool is_composite = node.as<Softmax>() != nullptr || node.as<Norm>() != nullptr ||
                              node.as<Attention>() != nullptr;
    if (is_composite && node.dtype() == DType::float64) return std::nullopt;
    const Contraction* op = contraction_of(node.node().op);
    if (op != nullptr && op->is_quantized() && !suits_coded_gemm(node) && !is_byte_gemm(node))
      return std::nullopt;
    const bool is_in_place = node.as<Append>() != nullptr || node.as<Scatter>() != nullptr;
    return Match{.absorbs = {.inputs = computed_inputs(node),
                             .result = !is_in_place,
                             .placement = takes_placement(node)}};
  }

  Value prepare(Value node) const override {
    if (node.as<Recurrence>() != nullptr) return prepare_recurrence(node);
    node = store_repeated_depth(node);
    return is_byte_gemm(node) ? as_integer_gemm(node) : with_small_weights(node);
  }

  std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& /*guards*/) const override {
    return make_executable(schedule, threads_, storage_);
  }

 private:
  int threads_;
  ConstantStorage storage_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(int threads, ConstantStorage storage) {
  return std::make_shared<CpuBackend>(threads, storage);
}

}  // namespace roost::cpu
