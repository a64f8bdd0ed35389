#include "backends/vulkan/backend.h"

#include <array>

#include "backends/vulkan/compiler/glsl.h"
#include "backends/vulkan/execution/recording.h"
#include "backends/vulkan/families/families.h"

namespace roost::vulkan {
namespace {

constexpr std::array kFamilies = {&kGemv, &kGemm, &kAttention};

class VulkanPlatform final : public Platform {
 public:
  explicit VulkanPlatform(Gpu& gpu) : gpu_(gpu) {}

  DeviceState* device() const override { return &gpu_; }
  const Target& target() const override { return gpu_.target(); }
  std::span<const Family* const> families() const override { return kFamilies; }
  std::unique_ptr<KernelWriter> writer(const CodegenContext& context) const override {
    return std::make_unique<ShaderWriter>(context);
  }

  std::string toolchain() const override {
    refuse_if_inherited();
    return glslang_version();
  }
  BinaryPtr compile(const Kernel& kernel, const std::string& key) const override {
    return gpu_.pipelines().create(key, kernel.source);
  }
  KernelStore& store() const override { return gpu_.kernels(); }
  void make_room() const override { store().take_surplus(gpu_.adapter().idle_pipelines); }

  gpu::Recorder prepare(const gpu::ResidentPlan& plan,
                        std::span<const gpu::LoadedKernel> kernels) const override {
    return [this, &plan, kernels](const Shape& symbols, const Launch& launch) {
      return std::make_unique<Recording>(gpu_, BoundKernels{plan, kernels, symbols}, launch);
    };
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(DeviceState& device, const BackendOptions& options) {
  return gpu::make_backend(std::make_shared<VulkanPlatform>(dynamic_cast<Gpu&>(device)), options);
}

}  // namespace roost::vulkan
