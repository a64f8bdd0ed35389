#include "backends/cuda/compiler/modules.h"

#include <map>
#include <mutex>

namespace roost::cuda {

// Never destroyed, so nothing is unloaded while the process ends.
LoadedKernels<Module>& modules_on(const Gpu& gpu) {
  struct All {
    std::mutex mutex;
    std::map<const Gpu*, LoadedKernels<Module>> on_gpu;
  };
  static auto* const all = new All;
  const std::lock_guard lock(all->mutex);
  return all->on_gpu[&gpu];
}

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

void unload_idle_modules(Gpu& gpu, std::size_t most) {
  const std::vector<ModulePtr> surplus = modules_on(gpu).take_surplus(most);
  if (!surplus.empty()) gpu.wait_until_idle();
}

}  // namespace roost::cuda
