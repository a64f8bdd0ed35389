#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "backends/gpu/platform.h"

namespace roost::gpu {

/// A kernel for each step of a plan, and what the platform has prepared of them. Thread-safe.
class PlanKernels {
 public:
  /// The first two must outlive it.
  PlanKernels(const Platform& platform, const ResidentPlan& plan, KernelSet kernels)
      : platform_(platform), plan_(plan), kernels_(std::move(kernels)) {}

  const Platform& platform() const { return platform_; }
  const ResidentPlan& plan() const { return plan_; }
  const KernelSet& all() const { return kernels_; }

  /// For a part of `all`.
  const Recorder& recorder(std::span<const LoadedKernel> part) const {
    const std::lock_guard lock(mutex_);
    Recorder& known = recorders_[{part.data(), part.size()}];
    if (!known) known = platform_.prepare(plan_, part);
    return known;
  }

 private:
  const Platform& platform_;
  const ResidentPlan& plan_;
  KernelSet kernels_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<const LoadedKernel*, std::size_t>, Recorder> recorders_;
};
using PlanKernelsPtr = std::shared_ptr<const PlanKernels>;

}  // namespace roost::gpu
