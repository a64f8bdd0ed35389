#include "backends/cuda/compiler/kernel_library.h"

#include <map>
#include <mutex>

#include "backends/cuda/compiler/kernel_headers.h"
#include "backends/cuda/compiler/nvrtc.h"
#include "backends/gpu/disk_cache.h"
#include "backends/gpu/parallel.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

std::vector<std::string> options_for(const Target& target) {
  return {fmt::format("--gpu-architecture=sm_{}{}", target.architecture,
                      target.architecture == 90 ? "a" : ""),
          "--std=c++17", "--device-as-default-execution-space"};
}

class LoadedKernels {
 public:
  std::optional<CUfunction> find(const Gpu* gpu, const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = functions_.find({gpu, key});
    return found == functions_.end() ? std::nullopt : std::optional(found->second);
  }

  // Modules are never unloaded: work in flight, and graphs, may still refer to them.
  void load(const Gpu& gpu, const std::string& key, const Kernel& kernel,
            const std::string& cubin) {
    const ContextScope scope(gpu);
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    ROOST_CUDA(cuModuleLoadData, &module, cubin.data());
    ROOST_CUDA(cuModuleGetFunction, &function, module, kernel.name.c_str());
    ROOST_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               kernel.shared_bytes);
    const std::lock_guard lock(mutex_);
    functions_.emplace(std::pair(&gpu, key), function);
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const Gpu*, std::string>, CUfunction> functions_;
};

LoadedKernels& loaded_kernels() {
  static auto* const kernels = new LoadedKernels;
  return *kernels;
}

void build(const std::string& key, const Kernel& kernel, const CompileJob& job) {
  if (job.cancelled != nullptr && *job.cancelled) fail("compiling was cancelled");
  const std::string name = key + ".cubin";
  std::optional<std::string> cubin = read_cached(name);
  if (!cubin) {
    cubin = nvrtc().compile(kernel.source, options_for(job.target));
    write_cached(name, *cubin);
  }
  if (job.gpu != nullptr) loaded_kernels().load(*job.gpu, key, kernel, *cubin);
  if (job.counter != nullptr) ++*job.counter;
}

}  // namespace

std::string toolchain_digest(const Target& target) {
  static const std::string& headers = *[] {
    std::string text;
    for (const KernelHeader& header : kernel_headers()) text += header.text;
    return new std::string(digest(text));
  }();
  std::string text = fmt::format("{} {}", headers, nvrtc().version());
  for (const std::string& option : options_for(target)) text += option;
  return digest(text);
}

std::vector<CUfunction> load_kernels(std::span<const Kernel* const> kernels,
                                     const CompileJob& job) {
  const std::string toolchain = toolchain_digest(job.target);
  std::vector<std::string> keys;
  std::map<std::string, const Kernel*> distinct;
  for (const Kernel* kernel : kernels) {
    const std::string& key = keys.emplace_back(digest(toolchain + kernel->source));
    if (!loaded_kernels().find(job.gpu, key)) distinct.emplace(key, kernel);
  }

  const std::vector<std::pair<std::string, const Kernel*>> missing(distinct.begin(),
                                                                   distinct.end());
  in_parallel(missing.size(), job.threads,
              [&](std::size_t i) { build(missing[i].first, *missing[i].second, job); });

  std::vector<CUfunction> functions;
  functions.reserve(keys.size());
  for (const std::string& key : keys) {
    functions.push_back(loaded_kernels().find(job.gpu, key).value_or(nullptr));
  }
  return functions;
}

}  // namespace roost::cuda
