#include "backends/cuda/backend.h"

#include "backends/cuda/adapt.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/cuda/execution/executable.h"
#include "graph/build.h"

namespace roost::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu* gpu, const Target& target, const BackendOptions& options)
      : gpu_(gpu), target_(target), options_(options) {}

  bool supports(Value node) const override {
    if (node.as<QuantizedMatMul>() != nullptr) return false;
    if (node.as<Attention>() == nullptr) return true;
    return has_attention_kernel(node.dtype(), node.input(0).dim(3), node.dim(3), target_);
  }

  std::optional<Value> adapt(Value node) const override {
    return adapt_for(target_, options_.tf32, node);
  }

  bool fuses_input(Value node, int input) const override {
    if (node.as<MatMul>() != nullptr) return input == 1 && reads_packed_operand(node);
    if (node.as<Pool>() != nullptr) {
      // Windows overlap, so anything dearer than a cast is better computed once.
      const Value source = node.input(0);
      return is_map(source.as<View>() != nullptr ? source.input(0) : source, Function::cast);
    }
    return node.as<Conv>() == nullptr && node.as<Attention>() == nullptr;
  }

  bool fuses_result(Value node) const override {
    return node.as<Concat>() == nullptr && node.as<Append>() == nullptr &&
           node.as<Scatter>() == nullptr && node.as<Attention>() == nullptr;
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
