#pragma once

#include <memory>
#include <string>

#include "backends/cuda/device/targets.h"
#include "backends/gpu/kernel_store.h"
#include "roost/error.h"
#include "tensor/device_state.h"

// What CUcontext points to, so that users of this header need no cuda.h.
struct CUctx_st;

namespace roost::cuda {

/// One NVIDIA GPU, through its primary context, which other libraries in the process share.
class Gpu : public DeviceState {
 public:
  const GpuModel& model() const { return model_; }
  gpu::KernelStore& kernels() { return kernels_; }
  CUctx_st* context() const { return context_; }

 protected:
  Gpu(Description description, GpuModel model, CUctx_st* context)
      : DeviceState(std::move(description)), model_(std::move(model)), context_(context) {}

 private:
  GpuModel model_;
  gpu::KernelStore kernels_;
  CUctx_st* context_;
};

/// Makes a GPU's context current on this thread, and restores the caller's afterwards. Meanwhile
/// the thread may allocate and wait, though another library is capturing a stream into a graph.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_ = false;
  /// The thread's own CUstreamCaptureMode.
  int capture_mode_ = 0;
};

/// For destructors, which must not raise.
template <class Destroy>
void destroy_on(const Gpu& gpu, const Destroy& destroy) noexcept try {
  const ContextScope scope(gpu);
  destroy();
} catch (const Error&) {
  // The driver is shutting down, or this is a forked child: there is nothing left to free.
}

/// Raise an Error with the cause if the driver or that GPU cannot be had.
int gpu_count();
/// Every call with one ordinal gives the same object.
std::shared_ptr<Gpu> open_gpu(int ordinal);

/// For tests and benchmarks: GPUs that are opened from now on keep to the instructions and the
/// shared memory of "sm_75", say. Raises an Error if one is open already.
void hold_gpus_to(std::string_view architecture);

}  // namespace roost::cuda
