#include "runtime/profile/plan_profile.h"

#include <fmt/core.h>

#include <algorithm>

#include "passes/memory_plan.h"
#include "passes/placement.h"
#include "runtime/profile/ceilings.h"
#include "runtime/profile/on_host.h"
#include "runtime/profile/step_cost.h"
#include "tensor/device_state.h"

namespace roost {
namespace {

std::vector<Profile::Input> inputs_of(const FedPlan& fed) {
  std::vector<Profile::Input> inputs;
  inputs.reserve(fed.inputs.size());
  for (int index = 0; index < std::ssize(fed.inputs); ++index) {
    inputs.push_back({fed.inputs[index].name, fed.feed[index].dtype(), fed.feed[index].shape(),
                      to_string(fed.plan->input_shape(index)), fed.plan->is_fixed(index)});
  }
  return inputs;
}

Profile::Arena arena_of(const MemoryPlanner& planner, const Shape& symbols) {
  const MemoryPlan memory = planner.plan(planner.sizes(symbols));
  Profile::Arena arena{memory.arena_bytes, memory.peak_bytes};
  for (const Lifetime& lifetime : memory.lifetimes) {
    arena.temporaries.push_back({lifetime.offset, lifetime.bytes, lifetime.first, lifetime.last});
  }
  std::sort(arena.temporaries.begin(), arena.temporaries.end(),
            [](const auto& a, const auto& b) { return a.first_kernel < b.first_kernel; });
  return arena;
}

// Only a GEMM can come near the rate of a GEMM, so the floor of any other step is its bytes.
void set_floor(Profile::Kernel& kernel, const StepCost& cost, const Ceilings& ceilings,
               Profile::Roofline& roofline) {
  roofline.bytes_per_second = ceilings.bytes_per_second();
  const double moving = static_cast<double>(cost.bytes) / roofline.bytes_per_second;
  double computing = 0;
  if (cost.gemm_type) {
    const double rate = ceilings.operations_per_second(*cost.gemm_type);
    roofline.operations_per_second[*cost.gemm_type] = rate;
    computing = static_cast<double>(cost.operations) / rate;
  }
  kernel.floor_seconds = std::max(moving, computing);
  kernel.compute_bound = computing > moving;
}

}  // namespace

std::vector<Profile::Transfer> transfers_for(const FedPlan& fed) {
  const Shape symbols = fed.plan->match(fed.feed).value();
  const std::string host = host_device().name();
  const std::string& here = fed.device.name();
  std::vector<Profile::Transfer> transfers;
  for (const Transfer& transfer : transfers_of(fed.plan->schedule())) {
    const std::int64_t bytes = transfer.bytes.evaluate(symbols);
    if (transfer.input < 0) {
      if (here == host || bytes == 0) continue;
      transfers.push_back({"", host, here, bytes, "weights cross once, and stay"});
    } else if (const std::string source = fed.feed[transfer.input].device().name();
               source != here) {
      transfers.push_back(
          {fed.inputs[transfer.input].name, source, here, bytes, "it was fed from " + source});
    }
  }
  for (int input = 0; input < std::ssize(fed.inputs); ++input) {
    const Tensor& tensor = fed.feed[input];
    if (!fed.plan->decides(input) || tensor.device().state().is_host()) continue;
    transfers.push_back({fed.inputs[input].name, tensor.device().name(), host,
                         std::ssize(tensor.bytes()), "it decides a shape or a branch"});
  }
  return transfers;
}

Profile profile_of(const FedPlan& fed, std::span<const double> seconds) {
  const Shape symbols = fed.plan->match(fed.feed).value();
  const Dims sizes = to_dims(symbols);
  const Schedule& schedule = fed.plan->schedule();
  const Overwrites* const overwrites = fed.plan->overwrites();
  Profile profile{.device = fed.device.name(), .transfers = transfers_for(fed)};
  Profile::Segment& segment = profile.segments.emplace_back(
      Profile::Segment{.device = profile.device,
                       .inputs = inputs_of(fed),
                       .growing_inputs = static_cast<int>(schedule.growing.size()) +
                                         (overwrites != nullptr ? overwrites->count() : 0),
                       .guards = fed.plan->describe_guards(),
                       .arena = arena_of(fed.plan->compiled().memory, symbols),
                       .weight_bytes = schedule.weight_bytes()});

  const Ceilings ceilings(fed.device, fed.options);
  Profile::Roofline roofline;
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    const StepCost cost = cost_of(index, schedule, symbols);
    const std::int64_t trips = schedule.trips_of(index).evaluate(symbols);
    Profile::Kernel& kernel = segment.kernels.emplace_back(Profile::Kernel{
        to_string(step.substitute(sizes)), fed.plan->executable().describe(index, symbols),
        step.origins, cost.bytes, cost.operations});
    if (fed.plan->executable().runs_on_host(index)) kernel.description.insert(0, kOnHost);
    if (trips > 1) kernel.description += fmt::format(", in each of {} trips", trips);
    if (seconds.empty()) continue;
    kernel.seconds = seconds[index] * static_cast<double>(trips);
    set_floor(kernel, cost, ceilings, roofline);
  }
  if (!seconds.empty()) profile.roofline = std::move(roofline);
  return profile;
}

}  // namespace roost
