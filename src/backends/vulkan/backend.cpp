#include "backends/vulkan/backend.h"

#include "backends/gpu/fusing.h"
#include "backends/gpu/restate.h"
#include "backends/vulkan/abilities.h"
#include "backends/vulkan/adapt.h"
#include "backends/vulkan/codegen/generators.h"
#include "backends/vulkan/execution/executable.h"

namespace roost::vulkan {
namespace {

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(Gpu& gpu, BackendOptions options) : gpu_(gpu), options_(std::move(options)) {}

  bool supports(Value node) const override {
    if (node.as<QuantizedMatMul>() != nullptr) return runs_as_matvec(node);
    if (node.as<Attention>() != nullptr) {
      return has_attention_shader(node.dtype(), node.input(0).dim(3), node.dim(3));
    }
    return node.dtype() != DType::float64 ||
           (node.as<Softmax>() == nullptr && node.as<Norm>() == nullptr);
  }

  std::optional<Value> adapt(Value node) const override { return adapt_for(gpu_.target(), node); }

  bool fuses_input(Value node, int input) const override {
    if (!is_computable(node, gpu_.target())) return options_.host->fuses_input(node, input);
    if (node.as<MatMul>() != nullptr || node.as<QuantizedMatMul>() != nullptr) {
      return input == 0 ? runs_as_matvec(node)
                        : node.as<MatMul>() != nullptr && reads_packed_operand(node);
    }
    if (node.as<Attention>() != nullptr) return input == 0 || is_spanned_mask(node, input);
    return fuses_into_other_ops(node);
  }

  bool fuses_result(Value node) const override {
    return node.as<Concat>() == nullptr && node.as<Append>() == nullptr &&
           node.as<Scatter>() == nullptr;
  }

  bool fuses_norm(Value node) const override { return runs_as_matvec(node); }

  bool fuses_appends(const Step& step) const override {
    return std::holds_alternative<Attention>(step.op) && can_append_in_attention(step);
  }

  std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& guards) const override {
    return make_executable(schedule, guards, gpu_, options_);
  }

 private:
  Gpu& gpu_;
  BackendOptions options_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(DeviceState& device, const BackendOptions& options) {
  return std::make_shared<VulkanBackend>(dynamic_cast<Gpu&>(device), options);
}

}  // namespace roost::vulkan
