#include "backends/cpu/backend.h"

#include "backends/cpu/executable.h"
#include "backends/cpu/integer_products.h"
#include "backends/cpu/kernels/quantized_matmul.h"
#include "graph/build.h"
#include "tensor/cpu_count.h"

namespace roost::cpu {
namespace {

// A product's tables grow with its depth, which only the memory of its operand bounds.
std::optional<Value> store_repeated_depth(Value node) {
  constexpr std::int64_t kShortDepth = 1 << 16;
  if (node.as<MatMul>() == nullptr) return std::nullopt;
  const Value left = node.input(0);
  const std::int64_t stored = product(viewed(left).shape()).hint();
  if (left.dim(-1).hint() <= std::max(stored, kShortDepth)) return std::nullopt;
  return matmul(map(Function::copy, left), node.input(1));
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, ConstantStorage storage)
      : threads_(threads > 0 ? threads : usable_cpu_count()), storage_(storage) {}

  bool supports(Value node) const override {
    if (node.as<QuantizedMatMul>() != nullptr) return suits_coded_dots(node);
    const bool is_composite = node.as<Softmax>() != nullptr || node.as<Norm>() != nullptr ||
                              node.as<Attention>() != nullptr;
    return !is_composite || node.dtype() != DType::float64;
  }

  std::optional<Value> adapt(Value node) const override {
    const std::optional<Value> stored = store_repeated_depth(node);
    return stored ? stored : narrow_integer_product(node);
  }

  // An input that a kernel reads many times is better computed once, by a step of its own.
  bool fuses_input(Value node, int input) const override {
    if (node.as<MatMul>() != nullptr) return input == 1;
    // A mask that its spans sum up is seldom evaluated.
    if (node.as<Attention>() != nullptr && input == 3) return node.node().inputs.size() > 4;
    if (node.as<Attention>() != nullptr || node.as<QuantizedMatMul>() != nullptr) return input == 0;
    return node.as<Conv>() == nullptr && node.as<Pool>() == nullptr;
  }

  bool fuses_result(Value node) const override {
    return node.as<Append>() == nullptr && node.as<Scatter>() == nullptr;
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
