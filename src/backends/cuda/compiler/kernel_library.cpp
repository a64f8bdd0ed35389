#include "backends/cuda/compiler/kernel_library.h"

#include <map>

#include "backends/cuda/compiler/kernel_headers.h"
#include "backends/cuda/compiler/nvrtc.h"
#include "backends/gpu/disk_cache.h"
#include "backends/gpu/parallel.h"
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
  return job.gpu != nullptr ? load_module(*job.gpu, key, kernel, *cubin) : nullptr;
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
  using Modules = std::map<std::string, ModulePtr>;
  const std::string toolchain = toolchain_digest(job.target);
  Modules distinct;
  std::vector<Modules::iterator> wanted;
  std::vector<std::pair<Modules::iterator, const Kernel*>> missing;
  for (const Kernel* kernel : kernels) {
    const auto [entry, is_new] = distinct.try_emplace(digest(toolchain + kernel->source));
    wanted.push_back(entry);
    if (is_new && job.gpu != nullptr) entry->second = find_module(*job.gpu, entry->first);
    if (is_new && entry->second == nullptr) missing.emplace_back(entry, kernel);
  }

  if (!missing.empty() && job.gpu != nullptr) unload_idle_modules(*job.gpu, kMostIdleModules);
  in_parallel(missing.size(), job.threads, [&](std::size_t i) {
    const auto& [entry, kernel] = missing[i];
    entry->second = build(entry->first, *kernel, job);
  });

  std::vector<ModulePtr> modules;
  modules.reserve(wanted.size());
  for (const auto entry : wanted) modules.push_back(entry->second);
  return modules;
}

}  // namespace roost::cuda
