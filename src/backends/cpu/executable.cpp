#include "backends/cpu/executable.h"

#include <algorithm>
#include <deque>
#include <vector>

#include "backends/cpu/constants.h"
#include "backends/cpu/kernel_cache.h"
#include "backends/cpu/kernels/bands.h"
#include "backends/cpu/step_timer.h"
#include "tensor/device_state.h"

namespace roost::cpu {
namespace {

class CpuInstance final : public Instance {
 public:
  CpuInstance(std::vector<Stage> stages, const Constants& constants, int threads)
      : stages_(std::move(stages)), slots_(constants.addresses()), threads_(threads) {
    for (const Stage& stage : stages_) steps_ += std::ssize(stage.steps);
  }

  void launch(const Launch& launch) override {
    const RunContext context = context_for(launch);
    for (const Stage& stage : stages_) stage.kernel->run(context);
    host_device().state().counters().kernels_launched += steps_;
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
  std::int64_t steps_ = 0;
  std::vector<std::byte*> slots_;
  int threads_;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Schedule& schedule, int threads, ConstantStorage storage)
      : steps_(schedule.steps),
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
    for (std::size_t step = 0; step < steps_.size(); step += stages.back().steps.size()) {
      stages.push_back(stage_with(step, symbols));
    }
    return std::make_unique<CpuInstance>(std::move(stages), constants_, threads_);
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
