#pragma once

#include <map>

#include "backends/gpu/host_step.h"
#include "backends/gpu/platform.h"

namespace roost::gpu {

/// By position among the steps.
using HostSteps = std::map<int, HostStep>;

/// A plan's steps at known dims: one Replay, unless steps on the host divide it.
class Sequence final : public Replay {
 public:
  Sequence(const Platform& platform, const BoundKernels& bound, const HostSteps& on_host,
           const Launch& launch);

  void advance(std::span<const std::int64_t> symbols) override;
  void run(const Launch& launch) override;
  std::vector<double> time(const Launch& launch) override;

 private:
  /// Kernels, or else one step on the host.
  struct Stretch {
    std::unique_ptr<Replay> kernels;
    const HostStep* on_host = nullptr;
  };

  DeviceState& device_;
  Shape symbols_;
  std::vector<Stretch> stretches_;
};

}  // namespace roost::gpu
