#include "backends/cuda/backend.h"

#include "backends/cuda/adapt.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/cuda/execution/executable.h"
#include "backends/gpu/fusing.h"
#include "backends/gpu/restate.h"
#include "graph/build.h"

namespace roost::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu* gpu, const Target& target, const BackendOptions& options)
      : gpu_(gpu), target_(target), options_(options) {}

  bool supports(Value node) const override {
    if (node.as<QuantizedMatMul>() != nullptr) return runs_as_matvec(target_, node);
    if (node.as<Attention>() == nullptr) return true;
    return has_attention_kernel(node.dtype(), node.input(0).dim(3), node.dim(3), target_);
  }

  std::optional<Value> adapt(Value node) const override {
    return adapt_for(target_, options_.tf32, node);
  }

  bool fuses_input(Value node, int input) const override {
    if (node.as<MatMul>() != nullptr || node.as<QuantizedMatMul>() != nullptr) {
      return input == 0 ? runs_as_matvec(target_, node)
                        : node.as<MatMul>() != nullptr && reads_packed_operand(node);
    }
    if (node.as<Attention>() != nullptr) {
      if (is_spanned_mask(node, input)) return true;
      return input == 0 &&
             has_few_queries(node.dtype(), node.input(0).shape(), node.input(2).shape());
    }
    return fuses_into_other_ops(node);
  }

  bool fuses_result(Value node) const override {
    return node.as<Concat>() == nullptr && node.as<Append>() == nullptr &&
           node.as<Scatter>() == nullptr && node.as<Attention>() == nullptr;
  }

  bool fuses_norm(Value node) const override { return runs_as_matvec(target_, node); }

  bool fuses_appends(const Step& step) const override {
    return std::holds_alternative<Attention>(step.op) && is_attention_step(step);
  }

  std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& guards) const override {
    return make_executable(schedule, guards, {gpu_, target_, options_});
  }

 private:
  Gpu* gpu_;
  Target target_;
  BackendOptions options_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(Gpu& gpu, const BackendOptions& options) {
  return std::make_shared<CudaBackend>(&gpu, gpu.target(), options);
}

std::shared_ptr<Backend> make_offline_backend(const Target& target, const BackendOptions& options) {
  return std::make_shared<CudaBackend>(nullptr, target, options);
}

}  // namespace roost::cuda
