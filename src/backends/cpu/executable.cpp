#include "backends/cpu/executable.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "backends/cpu/constants.h"
#include "backends/cpu/kernel_cache.h"
#include "backends/cpu/kernels/bands.h"
#include "backends/cpu/step_timer.h"
#include "graph/bound_loop.h"
#include "roost/cancel.h"
#include "tensor/device_state.h"

namespace roost::cpu {
namespace {

/// Asking whether to cancel may read a clock, which takes a tenth as long as a short trip.
constexpr std::int64_t kTripsPerCheck = 8;

/// The stages [first, end), which run once for each trip.
struct StageLoop {
  BoundLoop bound;
  std::size_t first = 0;
  std::size_t end = 0;
};

class CpuInstance final : public Instance {
 public:
  CpuInstance(std::vector<Stage> stages, std::vector<StageLoop> loops, const Constants& constants,
              int threads)
      : stages_(std::move(stages)),
        loops_(std::move(loops)),
        slots_(constants.addresses()),
        threads_(threads) {}

  void launch(const Launch& launch) override {
    const RunContext context = context_for(launch);
    std::int64_t steps = 0;
    const auto run = [&](std::size_t first, std::size_t end) {
      for (std::size_t index = first; index < end; ++index) {
        stages_[index].kernel->run(context);
        steps += std::ssize(stages_[index].steps);
      }
    };
    std::size_t done = 0;
    for (const StageLoop& loop : loops_) {
      run(std::exchange(done, loop.end), loop.first);
      for (std::int64_t trip = 0; trip < loop.bound.trips(); ++trip) {
        loop.bound.move_to(trip, slots_);
        run(loop.first, loop.end);
        if (trip % kTripsPerCheck == 0) CancelScope::check();
      }
    }
    run(done, stages_.size());
    host_device().state().counters().kernels_launched += steps;
  }

  std::vector<double> time_steps(const Launch& launch) override {
    return time_stages(stages_, context_for(launch));
  }

 private:
  RunContext context_for(const Launch& launch) {
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      if (launch.slots[slot] != nullptr) slots_[slot] = launch.slots[slot];
    }
    return {{slots_, launch.status}, launch.queue, threads_};
  }

  std::vector<Stage> stages_;
  std::vector<StageLoop> loops_;
  std::vector<std::byte*> slots_;
  int threads_;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Schedule& schedule, int threads, ConstantStorage storage)
      : steps_(schedule.steps),
        loops_(schedule.loops),
        constants_(steps_, schedule.slots, storage),
        bottlenecks_(find_bottlenecks(schedule)),
        caches_(steps_.begin(), steps_.end()),
        threads_(threads) {
    if (bottlenecks_.empty()) return;
    for (const Slot& slot : schedule.slots) slot_bytes_.push_back(slot.constant ? 0 : slot.bytes());
  }

  std::unique_ptr<Instance> bind(Symbols symbols) override {
    constants_.prepare(threads_);
    std::vector<Stage> stages;
    stages.reserve(steps_.size());
    std::size_t step = 0;
    const auto stages_before = [&](std::size_t end) {
      for (; step < end; step += stages.back().steps.size()) {
        stages.push_back(stage_with(step, symbols));
      }
      return stages.size();
    };
    std::vector<StageLoop> loops;
    loops.reserve(loops_.size());
    for (const StepLoop& loop : loops_) {
      loops.push_back(
          {{loop, symbols}, stages_before(loop.first_step), stages_before(loop.end_step)});
    }
    stages_before(steps_.size());
    return std::make_unique<CpuInstance>(std::move(stages), std::move(loops), constants_, threads_);
  }

  std::string describe(int step, Symbols symbols) override {
    constants_.prepare(threads_);
    const Stage stage = stage_with(step, symbols);
    const std::string own = kernel(step, symbols)->describe();
    return stage.steps.size() == 1 ? own : own + ", " + stage.kernel->describe();
  }

 private:
  SharedKernel kernel(std::size_t step, Symbols symbols) {
    return caches_[step].get({steps_[step], symbols, threads_, constants_.packed_weight(step)});
  }

  Stage stage_with(std::size_t step, Symbols symbols) {
    const auto around = std::partition_point(
        bottlenecks_.begin(), bottlenecks_.end(),
        [&](const Bottleneck& each) { return each.first_step + each.step_count() <= step; });
    if (around != bottlenecks_.end() && around->first_step <= step) {
      if (Stage banded = banded_stage(*around, symbols); banded.kernel != nullptr) return banded;
    }
    const SharedKernel alone = kernel(step, symbols);
    return {alone, {alone}};
  }

  Stage banded_stage(const Bottleneck& bottleneck, Symbols symbols) {
    std::vector<SharedKernel> kernels(bottleneck.step_count());
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      kernels[index] = kernel(bottleneck.first_step + index, symbols);
    }
    return {bind_bands({.bottleneck = bottleneck,
                        .steps = std::span(steps_).subspan(bottleneck.first_step, kernels.size()),
                        .kernels = kernels,
                        .slot_bytes = slot_bytes_,
                        .symbols = symbols,
                        .threads = threads_}),
            kernels};
  }

  std::vector<Step> steps_;
  std::vector<StepLoop> loops_;
  Constants constants_;
  std::vector<Bottleneck> bottlenecks_;
  /// See BoundBottleneck::slot_bytes.
  Dims slot_bytes_;
  std::deque<KernelCache> caches_;
  int threads_;
};

}  // namespace

std::unique_ptr<Executable> make_executable(const Schedule& schedule, int threads,
                                            ConstantStorage storage) {
  return std::make_unique<CpuExecutable>(schedule, threads, storage);
}

}  // namespace roost::cpu
