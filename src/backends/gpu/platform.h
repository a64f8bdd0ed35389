// What CUDA and Vulkan each bring. The rest of running a plan on a GPU is in this folder.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backends/gpu/families/family.h"
#include "backends/gpu/kernel_store.h"
#include "backends/gpu/weights.h"
#include "graph/backend.h"

namespace roost::gpu {

/// What all runs of a plan share, whichever kernels they use.
struct ResidentPlan {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int> decode_symbols;
  Weights weights;
};

/// Kernels of a plan, in any order, at known dims. It refers to the first two.
struct BoundKernels {
  const ResidentPlan& plan;
  std::span<const LoadedKernel> kernels;
  Shape symbols;
};

/// Kernels that run in order, as a CUDA graph or a command buffer. One thread uses it at a time.
class Replay {
 public:
  virtual ~Replay() = default;
  /// Moves to other values of the plan's decode symbols.
  virtual void advance(std::span<const std::int64_t> symbols) = 0;
  virtual void run(const Launch& launch) = 0;
  /// The seconds of each kernel, or none if the device cannot tell. It may run many times, and
  /// waits.
  virtual std::vector<double> time(const Launch& launch) = 0;
};

/// Binds some kernels to dims. The launch shows how temporaries share the arena. Thread-safe.
using Recorder = std::function<std::unique_ptr<Replay>(const Shape& symbols, const Launch& launch)>;

/// One API's way to one GPU. Thread-safe.
class Platform {
 public:
  virtual ~Platform() = default;

  /// Null to plan and compile for a GPU that is not here.
  virtual DeviceState* device() const = 0;
  virtual const Target& target() const = 0;
  /// Its own. The first that matches takes a node.
  virtual std::span<const Family* const> families() const = 0;
  virtual std::unique_ptr<KernelWriter> writer(const CodegenContext& context) const = 0;

  /// The compiler and its options.
  virtual std::string toolchain() const = 0;
  /// `key` names the kernel in the disk cache. With no device this gives null.
  virtual BinaryPtr compile(const Kernel& kernel, const std::string& key) const = 0;
  virtual KernelStore& store() const = 0;
  /// Unloads kernels that no plan holds, if there are many.
  virtual void make_room() const = 0;

  /// Works out what holds at all dims. The result and its Replays refer to both arguments.
  virtual Recorder prepare(const ResidentPlan& plan,
                           std::span<const LoadedKernel> kernels) const = 0;
};

}  // namespace roost::gpu
