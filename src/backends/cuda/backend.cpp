#include "backends/cuda/backend.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "backends/cuda/compiler/modules.h"
#include "backends/cuda/compiler/nvrtc.h"
#include "backends/cuda/execution/graph_replay.h"
#include "backends/cuda/families/families.h"
#include "backends/gpu/disk_cache.h"

namespace roost::cuda {
namespace {

constexpr std::size_t kMostIdleModules = 1024;
constexpr std::array kFamilies = {&kGemv,           &kGemm,       &kDecodeAttention,
                                  &kFlashAttention, &kRecurrence, &kGroupNorm};

class CudaPlatform final : public Platform {
 public:
  CudaPlatform(Gpu* gpu, GpuModel model) : gpu_(gpu), model_(std::move(model)) {}

  DeviceState* device() const override { return gpu_; }
  const Target& target() const override { return model_.target; }
  std::span<const Family* const> families() const override { return kFamilies; }
  std::unique_ptr<KernelWriter> writer(const CodegenContext& context) const override {
    return std::make_unique<CudaWriter>(context);
  }

  std::string toolchain() const override {
    return fmt::format("NVRTC {} {}", nvrtc(model_.architecture).version(),
                       fmt::join(options(), " "));
  }

  BinaryPtr compile(const Kernel& kernel, const std::string& key) const override {
    const std::string cubin = cached(key + ".cubin", [&] {
      return nvrtc(model_.architecture).compile(kernel.source, options());
    });
    check_fit(kernel, cubin, model_.target);
    return gpu_ != nullptr ? std::make_shared<const Module>(*gpu_, kernel, cubin) : nullptr;
  }

  KernelStore& store() const override { return gpu_ != nullptr ? gpu_->kernels() : offline_store_; }
  void make_room() const override {
    if (gpu_ != nullptr) unload_idle_modules(*gpu_, kMostIdleModules);
  }

  Recorder prepare(const ResidentPlan& plan, std::span<const LoadedKernel> kernels) const override {
    const ContextScope scope(*gpu_);
    return [gpu = gpu_, forms = std::make_shared<const CallForms>(plan, kernels)](
               const Shape& symbols, const Launch& /*launch*/) {
      return std::make_unique<GraphReplay>(forms, symbols, *gpu);
    };
  }

 private:
  std::vector<std::string> options() const {
    std::vector<std::string> all = {"--gpu-architecture=" + model_.target.name, "--std=c++17",
                                    "--device-as-default-execution-space"};
    // NVRTC parses one program at a time, which on many cores is most of the wait. From 12.4 it can
    // leave out declarations that no kernel here uses.
    if (nvrtc(model_.architecture).version() >= 12040) all.emplace_back("--minimal");
    return all;
  }

  Gpu* gpu_;
  GpuModel model_;
  mutable KernelStore offline_store_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(Gpu& gpu, const BackendOptions& options) {
  return gpu::make_backend(std::make_shared<CudaPlatform>(&gpu, gpu.model()), options);
}

std::shared_ptr<Backend> make_offline_backend(const GpuModel& model,
                                              const BackendOptions& options) {
  return gpu::make_backend(std::make_shared<CudaPlatform>(nullptr, model), options);
}

}  // namespace roost::cuda
