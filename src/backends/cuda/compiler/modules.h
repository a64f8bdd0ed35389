#pragma once

#include <memory>
#include <string>

#include "backends/cuda/codegen/kernel.h"
#include "backends/cuda/device/driver.h"
#include "backends/gpu/loaded_kernels.h"

namespace roost::cuda {

/// One kernel, loaded on one GPU. Hold it until an event has been recorded after its last launch.
class Module {
 public:
  Module(const Gpu& gpu, const Kernel& kernel, const std::string& cubin);

  CUfunction function() const { return function_; }

 private:
  struct Unload {
    const Gpu* gpu;
    void operator()(CUmodule module) const;
  };

  std::unique_ptr<CUmod_st, Unload> module_;
  CUfunction function_ = nullptr;
};
using ModulePtr = std::shared_ptr<const Module>;

LoadedKernels<Module>& modules_on(const Gpu& gpu);
/// If more than `most` are held by no one, waits for the GPU and unloads the least recently used.
void unload_idle_modules(Gpu& gpu, std::size_t most);

}  // namespace roost::cuda
