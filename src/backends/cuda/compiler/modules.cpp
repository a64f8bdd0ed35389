#include "backends/cuda/compiler/modules.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

namespace roost::cuda {
namespace {

constexpr std::size_t kMostIdle = 1024;
/// Unloading waits for the GPU, so it is done seldom and for many.
constexpr std::size_t kIdleAfterUnloading = 512;

struct Entry {
  ModulePtr module;
  std::uint64_t used_at = 0;
};
using Entries = std::map<std::string, Entry>;

struct Loaded {
  std::mutex mutex;
  std::map<const Gpu*, Entries> on_gpu;
  std::uint64_t clock = 0;
};

// Never destroyed, so nothing is unloaded while the process ends.
Loaded& loaded() {
  static auto* const modules = new Loaded;
  return *modules;
}

std::vector<ModulePtr> take_surplus(const Gpu& gpu) {
  const std::lock_guard lock(loaded().mutex);
  Entries& entries = loaded().on_gpu[&gpu];
  std::vector<Entries::iterator> idle;
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    if (entry->second.module.use_count() == 1) idle.push_back(entry);
  }
  if (idle.size() <= kMostIdle) return {};
  std::sort(idle.begin(), idle.end(),
            [](auto a, auto b) { return a->second.used_at < b->second.used_at; });
  idle.resize(idle.size() - kIdleAfterUnloading);
  std::vector<ModulePtr> surplus;
  surplus.reserve(idle.size());
  for (const auto entry : idle) surplus.push_back(entries.extract(entry).mapped().module);
  return surplus;
}

}  // namespace

Module::Module(const Gpu& gpu, const Kernel& kernel, const std::string& cubin)
    : module_(nullptr, {&gpu}) {
  const ContextScope scope(gpu);
  CUmodule module = nullptr;
  ROOST_CUDA(cuModuleLoadData, &module, cubin.data());
  module_.reset(module);
  ROOST_CUDA(cuModuleGetFunction, &function_, module, kernel.name.c_str());
  ROOST_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             kernel.shared_bytes);
}

void Module::Unload::operator()(CUmodule module) const {
  destroy_on(*gpu, [&] { ROOST_CUDA(cuModuleUnload, module); });
}

ModulePtr find_module(const Gpu& gpu, const std::string& key) {
  const std::lock_guard lock(loaded().mutex);
  Entries& entries = loaded().on_gpu[&gpu];
  const auto found = entries.find(key);
  if (found == entries.end()) return nullptr;
  found->second.used_at = ++loaded().clock;
  return found->second.module;
}

ModulePtr load_module(const Gpu& gpu, const std::string& key, const Kernel& kernel,
                      const std::string& cubin) {
  const ModulePtr module = std::make_shared<const Module>(gpu, kernel, cubin);
  const std::lock_guard lock(loaded().mutex);
  // Another thread may have been quicker.
  return loaded().on_gpu[&gpu].emplace(key, Entry{module, ++loaded().clock}).first->second.module;
}

void unload_idle_modules(Gpu& gpu) {
  const std::vector<ModulePtr> surplus = take_surplus(gpu);
  if (!surplus.empty()) gpu.wait_until_idle();
}

}  // namespace roost::cuda
