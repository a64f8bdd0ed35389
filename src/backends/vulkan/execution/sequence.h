#pragma once

#include <list>
#include <map>

#include "backends/vulkan/execution/host_step.h"
#include "backends/vulkan/execution/recording.h"

namespace roost::vulkan {

/// What all runs of a plan share, whichever shaders they use.
struct Resident {
  Gpu& gpu;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int> drifting;
  /// For each slot, a constant's address, and else 0.
  std::vector<VkDeviceAddress> weights;
  /// By position among the steps.
  std::map<std::size_t, HostStep> on_host;
};

/// A plan's steps at known dims: one recording, unless steps on the host divide it. The first two
/// arguments must outlive it.
class Sequence {
 public:
  /// The launch shows how temporaries share the arena.
  Sequence(const Resident& plan, const ShaderSet& shaders, Shape symbols, const Launch& launch);

  void drift(std::span<const std::int64_t> symbols);
  void run(const Launch& launch);
  /// Runs it, and gives the seconds of each step. The device must have timestamps.
  std::vector<double> time(const Launch& launch);

 private:
  /// Shaders, or else one step on the host.
  struct Stretch {
    std::optional<Recording> recording;
    const HostStep* on_host = nullptr;
  };

  Gpu& gpu_;
  Shape symbols_;
  std::list<Stretch> stretches_;
};

}  // namespace roost::vulkan
