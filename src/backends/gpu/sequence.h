#pragma once

#include <deque>
#include <map>

#include "backends/gpu/host_step.h"
#include "backends/gpu/plan_kernels.h"
#include "graph/bound_loop.h"

namespace roost::gpu {

/// By position among the steps.
using HostSteps = std::map<int, HostStep>;

/// A plan's steps at known dims: one Replay, unless steps on the host or long loops divide it.
///
/// A loop is unrolled as it is recorded, which compiles nothing. Each recorded trip gets slots of
/// its own in place of those that move, so a platform sees only kernels and addresses.
class Sequence final : public Replay {
 public:
  /// With no loops, each step runs once, at the addresses that it is launched with.
  Sequence(const PlanKernels& kernels, Shape symbols, std::span<const StepLoop> loops,
           const HostSteps& on_host, const Launch& launch);

  /// The loops must keep their counts of trips.
  void advance(std::span<const std::int64_t> symbols) override;
  void run(const Launch& launch) override;
  /// Of one that has no loops.
  std::vector<double> time(const Launch& launch) override;

 private:
  struct Trip {
    /// Its position among the loops.
    std::size_t loop = 0;
    std::int64_t number = 0;
  };

  /// Kernels, or else one step on the host.
  struct Stretch {
    /// The plan's own, unless they hold a trip, and so are the copies.
    std::span<const LoadedKernel> kernels;
    KernelSet copies;
    std::unique_ptr<Replay> replay;
    const HostStep* on_host = nullptr;
    /// Of the step on the host.
    std::optional<Trip> trip;
  };

  /// Stretches that run `rounds` times, each time for later trips.
  struct Part {
    std::int64_t rounds = 1;
    std::deque<Stretch> stretches;
    /// The trips of its first round. Their slots follow the plan's, in this order.
    std::vector<Trip> trips;
    int slot_count = 0;
  };

  void add_step(const LoadedKernel& kernel, const HostSteps& on_host, std::optional<Trip> trip);
  void add_trip(std::span<const LoadedKernel> kernels, const HostSteps& on_host, Trip trip);
  /// The launch, with the slots of a round's trips after its own.
  Launch in_round(const Launch& launch, const Part& part, std::int64_t trips_done);

  DeviceState& device_;
  Shape symbols_;
  int plan_slots_;
  std::vector<BoundLoop> loops_;
  std::deque<Part> parts_;
  std::vector<std::byte*> slots_;
};

}  // namespace roost::gpu
