// The CUDA driver, loaded on first use.
#pragma once

#include <cuda.h>

#include <string_view>

namespace roost::cuda {

// Names that cuda.h redirects to a versioned symbol are redirected here too. A function that only
// newer drivers have goes in the second list, and is null on the others.
#define ROOST_CUDA_FUNCTIONS(X)     \
  X(cuCtxGetCurrent)                \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetName)                \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDeviceTotalMem)               \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventQuery)                   \
  X(cuEventRecord)                  \
  X(cuEventSynchronize)             \
  X(cuFuncSetAttribute)             \
  X(cuGetErrorName)                 \
  X(cuGetErrorString)               \
  X(cuGraphAddKernelNode)           \
  X(cuGraphCreate)                  \
  X(cuGraphDestroy)                 \
  X(cuGraphExecDestroy)             \
  X(cuGraphExecKernelNodeSetParams) \
  X(cuGraphInstantiateWithFlags)    \
  X(cuGraphLaunch)                  \
  X(cuInit)                         \
  X(cuLaunchKernelEx)               \
  X(cuMemAlloc)                     \
  X(cuMemFree)                      \
  X(cuMemFreeHost)                  \
  X(cuMemHostAlloc)                 \
  X(cuMemcpy2DAsync)                \
  X(cuMemcpyAsync)                  \
  X(cuMemcpyHtoDAsync)              \
  X(cuModuleGetFunction)            \
  X(cuModuleLoadData)               \
  X(cuModuleUnload)                 \
  X(cuPointerGetAttributes)         \
  X(cuStreamCreate)                 \
  X(cuStreamDestroy)                \
  X(cuStreamGetCtx)                 \
  X(cuStreamGetId)                  \
  X(cuStreamIsCapturing)            \
  X(cuStreamSynchronize)            \
  X(cuStreamWaitEvent)              \
  X(cuTensorMapEncodeIm2col)        \
  X(cuTensorMapEncodeTiled)         \
  X(cuThreadExchangeStreamCaptureMode)
#define ROOST_OPTIONAL_CUDA_FUNCTIONS(X) X(cuGraphAddDependencies_v2)

struct Driver {
  /// As cuDriverGetVersion gives it: 13000 is CUDA 13.0.
  int version = 0;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ROOST_DECLARE(name) decltype(&::name) name = nullptr;
  ROOST_CUDA_FUNCTIONS(ROOST_DECLARE)
  ROOST_OPTIONAL_CUDA_FUNCTIONS(ROOST_DECLARE)
#undef ROOST_DECLARE
  /// In its first version, which every driver has. cuda.h declares only a later one.
  decltype(&::cuEventElapsedTime) cuEventElapsedTime = nullptr;
};

/// Raises an Error with the cause if there is no usable driver.
const Driver& driver();

/// Raises an Error that names the call and the driver's complaint.
void check(CUresult result, std::string_view call);

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ROOST_CUDA(name, ...) ::roost::cuda::check(::roost::cuda::driver().name(__VA_ARGS__), #name)

}  // namespace roost::cuda
