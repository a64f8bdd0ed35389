#include "backends/cuda/compiler/kernel_library.h"

#include "backends/cuda/compiler/kernel_headers.h"
#include "backends/cuda/compiler/nvrtc.h"
#include "backends/gpu/disk_cache.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

constexpr std::size_t kMostIdleModules = 1024;

std::vector<std::string> options_for(const Target& target) {
  return {fmt::format("--gpu-architecture=sm_{}{}", target.architecture,
                      target.architecture == 90 ? "a" : ""),
          "--std=c++17", "--device-as-default-execution-space"};
}

ModulePtr build(const std::string& key, const Kernel& kernel, const CompileJob& job) {
  if (job.cancelled != nullptr && *job.cancelled) fail("compiling was cancelled");
  const std::string name = key + ".cubin";
  std::optional<std::string> cubin = read_cached(name);
  if (!cubin) {
    cubin = nvrtc(job.target.architecture).compile(kernel.source, options_for(job.target));
    write_cached(name, *cubin);
  }
  if (job.counter != nullptr) ++*job.counter;
  return job.gpu != nullptr ? std::make_shared<const Module>(*job.gpu, kernel, *cubin) : nullptr;
}

}  // namespace

std::string toolchain_digest(const Target& target) {
  static const std::string& headers = *[] {
    std::string text;
    for (const KernelHeader& header : kernel_headers()) text += header.text;
    return new std::string(digest(text));
  }();
  std::string text = fmt::format("{} {}", headers, nvrtc(target.architecture).version());
  for (const std::string& option : options_for(target)) text += option;
  return digest(text);
}

std::vector<ModulePtr> load_kernels(std::span<const Kernel* const> kernels, const CompileJob& job) {
  const std::string toolchain = toolchain_digest(job.target);
  std::vector<std::string> keys;
  keys.reserve(kernels.size());
  for (const Kernel* kernel : kernels) keys.push_back(digest(toolchain + kernel->source));
  const auto make_room = [&] {
    if (job.gpu != nullptr) unload_idle_modules(*job.gpu, kMostIdleModules);
  };
  LoadedKernels<Module> nowhere;
  return (job.gpu != nullptr ? modules_on(*job.gpu) : nowhere)
      .load(keys, job.threads, make_room,
            [&](std::size_t index) { return build(keys[index], *kernels[index], job); });
}

}  // namespace roost::cuda
