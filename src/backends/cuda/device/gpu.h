#pragma once

#include <memory>
#include <string>

#include "roost/error.h"
#include "tensor/device_state.h"

// What CUcontext points to, so that users of this header need no cuda.h.
struct CUctx_st;

namespace roost::cuda {

/// What kernels are planned for. It can describe a GPU that is not here.
struct Target {
  /// 80 for sm_80.
  int architecture = 0;
  int multiprocessors = 0;
  /// The most that one block may ask for.
  int shared_memory_bytes = 0;
};

/// One NVIDIA GPU, through its primary context, which other libraries in the process share.
class Gpu : public DeviceState {
 public:
  const Target& target() const { return target_; }
  CUctx_st* context() const { return context_; }

 protected:
  Gpu(Description description, Target target, CUctx_st* context)
      : DeviceState(std::move(description)), target_(target), context_(context) {}

 private:
  Target target_;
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

}  // namespace roost::cuda
