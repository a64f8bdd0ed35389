#pragma once

#include <memory>
#include <string>

#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/gpu.h"

namespace roost::cuda {

/// One kernel, loaded on one GPU.
class Module final : public gpu::Binary {
 public:
  Module(const Gpu& gpu, const gpu::Kernel& kernel, const std::string& cubin);

  CUfunction function() const { return function_; }

 private:
  struct Unload {
    const Gpu* gpu;
    void operator()(CUmodule module) const;
  };

  std::unique_ptr<CUmod_st, Unload> module_;
  CUfunction function_ = nullptr;
};

/// Raises an Error if the kernel needs more shared memory or threads than a block of the target
/// has. The compiler has seen to its registers.
void check_fit(const gpu::Kernel& kernel, const std::string& cubin, const gpu::Target& target);

/// If more than `most` are held by no one, waits for the GPU and unloads the least recently used.
void unload_idle_modules(Gpu& gpu, std::size_t most);

}  // namespace roost::cuda
