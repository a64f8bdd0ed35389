#include "backends/cuda/execution/executable.h"

#include <algorithm>
#include <bit>
#include <future>
#include <mutex>
#include <utility>

#include "backends/cuda/execution/crowding.h"
#include "backends/cuda/execution/sequence.h"
#include "backends/cuda/execution/step_timer.h"
#include "backends/cuda/execution/tuner.h"
#include "backends/gpu/assumptions.h"
#include "backends/gpu/background.h"
#include "backends/gpu/specializations.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

constexpr std::size_t kMostCandidates = 8;

using KernelSetPtr = std::shared_ptr<const KernelSet>;

std::vector<bool> gathered_slots(const Schedule& schedule) {
  std::vector<bool> gathered(schedule.slots.size());
  const auto scan = [&](const Expression& expression) {
    for (const Instruction& instruction : expression.code) {
      if (instruction.opcode == Opcode::gather) gathered[instruction.access.slot] = true;
    }
  };
  for (const Step& step : schedule.steps) {
    std::for_each(step.inputs.begin(), step.inputs.end(), scan);
    scan(step.result);
  }
  return gathered;
}

// Among those whose size varies, in elements.
Dim largest_result(const Schedule& schedule) {
  Dim largest;
  for (const Step& step : schedule.steps) {
    const Dim size = product(step.shape);
    if (!size.is_constant() && size.hint() > largest.hint()) largest = size;
  }
  return largest;
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const Schedule& schedule, Guards& guards, const Platform& platform)
      : platform_(platform),
        slots_(schedule.slots),
        steps_(schedule.steps),
        drifting_(schedule.drifting),
        read_plain_(gathered_slots(schedule)),
        wide_indices_(needs_wide_indices(schedule, guards)),
        work_(largest_result(schedule)),
        first_class_(size_class(guards.symbol_hints())) {
    Context general = context();
    std::optional<Dims> aligned;
    if (!platform.options.is_model && is_large(schedule, guards)) {
      aligned = assume_alignment(guards);
      general.guards = &guards;
    }
    std::vector<Kernel> kernels;
    kernels.reserve(steps_.size());
    for (const Step& step : steps_) {
      kernels.push_back(
          std::move(candidates(aligned ? step.substitute(*aligned) : step, general, 1).front()));
    }
    // Packing and uploading the weights overlaps the compiling.
    std::future<KernelSet> compiled = std::async(std::launch::async, load_set, kernels, job());
    for (const Kernel& kernel : kernels) {
      if (platform.gpu != nullptr) weights_.pin(kernel, slots_, *platform.gpu);
    }
    general_ = std::make_shared<const KernelSet>(compiled.get());
    for (Slot& slot : slots_) slot.constant.reset();
  }

  std::unique_ptr<Instance> bind(std::span<const std::int64_t> symbols) override;

  std::string describe(int step, std::span<const std::int64_t> symbols) override {
    return kernels_at({symbols.begin(), symbols.end()})->at(step).kernel.description;
  }

  Gpu& gpu() const { return *platform_.gpu; }
  const Weights& weights() const { return weights_; }
  /// Changes whenever kernels_at may give a new answer.
  int revision() const { return special_.revision() + classes_.revision() + crowded_.revision(); }

  KernelSetPtr kernels_at(const Shape& symbols) {
    if (KernelSetPtr special = special_.find(symbols)) return special;
    const KernelSetPtr suited = classes_.find({size_class(symbols)});
    return suited ? suited : general_;
  }

  /// The same bits from less of the GPU; null if the shape has no such kernels.
  KernelSetPtr crowded_kernels_at(const Shape& symbols) { return crowded_.find(symbols); }

  // These two are false if the background is busy with other shapes.

  bool specialize_later(const Shape& symbols) {
    if (!platform_.options.is_model || special_.find(symbols)) return true;
    return compile_later(special_, symbols, symbols, special_.sizes(symbols));
  }

  /// General kernels again, with tiles that suit this much work.
  bool suit_class_later(const Shape& symbols) {
    const Shape key = {size_class(symbols)};
    if (!platform_.options.is_model || !drifting_.empty() || key.front() == first_class_ ||
        classes_.find(key) || special_.find(symbols)) {
      return true;
    }
    Dims hinted;
    for (int i = 0; i < std::ssize(symbols); ++i) hinted.push_back(Dim::symbol(i, symbols[i]));
    return compile_later(classes_, key, symbols, hinted);
  }

  void tune(const Shape& symbols, const Launch& launch) {
    // Two at once would spoil each other's timings, and might settle on different kernels.
    const std::lock_guard tuning(tuning_mutex_);
    if (special_.is_tuned(symbols)) return;
    Tuner tuner = tuner_for(symbols, special_.sizes(symbols), job());
    // Steps that run out of order read stale indices, and their faults are not the run's.
    const StatusPtr ignored = Status::create(gpu(), {});
    tuner.measure({launch.queue, launch.slots, ignored->word()}, weights_);
    ignored->ends_at(launch.queue.record());
    const auto best = std::make_shared<const KernelSet>(tuner.best_known());
    const KernelSetPtr crowded =
        drifting_.empty() ? crowded_set(*best, steps_, to_dims(symbols), context(), job())
                          : nullptr;
    special_.remember({symbols, best, true});
    if (crowded) crowded_.remember({symbols, crowded, true});
  }

 private:
  /// Kernels that run together are generated in one of these, and share its table.
  Context context() const {
    return {slots_,
            read_plain_,
            std::make_shared<DriftTable>(DriftTable{drifting_}),
            platform_.target,
            platform_.options.tf32,
            wide_indices_};
  }

  /// Each class has four times the work of the one before.
  std::int64_t size_class(const Shape& symbols) const {
    return static_cast<std::int64_t>(std::bit_width<std::uint64_t>(work_.evaluate(symbols)) / 2);
  }

  bool compile_later(Specializations<KernelSet>& store, const Shape& key, const Shape& symbols,
                     const Dims& sizes) {
    return background_.try_start([=, this, &store](const std::atomic<bool>& cancelled) {
      CompileJob quiet = job();
      quiet.counter = &gpu().counters().kernels_compiled_in_background;
      quiet.threads = 2;
      quiet.cancelled = &cancelled;
      store.remember(
          {key, std::make_shared<const KernelSet>(tuner_for(symbols, sizes, quiet).best_known())});
    });
  }

  CompileJob job() const {
    Gpu* gpu = platform_.gpu;
    return {gpu, platform_.target, gpu != nullptr ? &gpu->counters().kernels_compiled : nullptr};
  }

  std::vector<Kernel> candidates(const Step& step, const Context& context, std::size_t most) const {
    const std::optional<int>& choice = platform_.options.kernel_choice;
    if (!choice) return kernels_for(step, context, most);
    const std::vector<Kernel> all = kernels_for(step, context, *choice + 1);
    return {all[*choice % all.size()]};
  }

  Tuner tuner_for(const Shape& symbols, const Dims& sizes, const CompileJob& job) const {
    const Context shared = context();
    std::vector<std::vector<Kernel>> all;
    for (const Step& step : steps_) {
      std::vector<Kernel>& kernels =
          all.emplace_back(candidates(step.substitute(sizes), shared, kMostCandidates));
      // Weights are held once, so a kernel that wants another packing is of no use.
      std::erase_if(kernels, [&](const Kernel& kernel) {
        return std::any_of(kernel.pointers.begin(), kernel.pointers.end(),
                           [&](const Pointer& pointer) {
                             return is_weight(pointer, slots_) && !weights_.find(pointer);
                           });
      });
      if (kernels.empty()) kernels = candidates(step, shared, 1);
    }
    return {std::move(all), symbols, job};
  }

  Platform platform_;
  std::vector<Slot> slots_;
  std::vector<Step> steps_;
  std::vector<int> drifting_;
  std::vector<bool> read_plain_;
  bool wide_indices_;
  Dim work_;
  std::int64_t first_class_;
  Weights weights_;
  KernelSetPtr general_;

  std::mutex tuning_mutex_;
  Specializations<KernelSet> special_{drifting_};
  Specializations<KernelSet> crowded_{drifting_};
  Specializations<KernelSet> classes_{std::vector<int>()};
  /// Last, so that its work ends before anything that it uses is destroyed.
  BackgroundTask background_;
};

class CudaInstance final : public Instance {
 public:
  CudaInstance(CudaExecutable& executable, Shape symbols)
      : executable_(executable), symbols_(std::move(symbols)) {}

  void launch(const Launch& launch) override {
    const ContextScope scope(executable_.gpu());
    if (revision_ != executable_.revision()) refresh();
    const bool is_crowded = crowded_kernels_ != nullptr && launch.other_runs >= kRunsInACrowd;
    (is_crowded ? crowded_sequence() : *sequence_).run(launch);
    if (!classed_) classed_ = executable_.suit_class_later(symbols_);
    if (!requested_ && ++runs_ >= kRunsBeforeSpecializing) {
      requested_ = executable_.specialize_later(symbols_);
    }
  }

  bool drift(std::span<const std::int64_t> symbols) override {
    const ContextScope scope(executable_.gpu());
    // If this fails halfway, the calls are made anew.
    const int revision = std::exchange(revision_, -1);
    KernelSetPtr kernels = std::exchange(kernels_, nullptr);
    if (kernels) sequence_->drift(symbols);
    symbols_.assign(symbols.begin(), symbols.end());
    kernels_ = std::move(kernels);
    revision_ = revision;
    return true;
  }

  void warm_up(const Launch& launch) override {
    const ContextScope scope(executable_.gpu());
    executable_.tune(symbols_, launch);
    this->launch(launch);
    this->launch(launch);  // Builds the graph.
    ROOST_CUDA(cuStreamSynchronize, static_cast<CUstream>(launch.queue.handle()));
  }

  std::vector<double> time_steps(const Launch& launch) override {
    const ContextScope scope(executable_.gpu());
    const KernelSetPtr kernels = executable_.kernels_at(symbols_);
    return time_kernels({*kernels, symbols_, executable_.weights(), executable_.gpu()}, launch);
  }

 private:
  void refresh() {
    const int revision = executable_.revision();
    if (KernelSetPtr kernels = executable_.kernels_at(symbols_); kernels != kernels_) {
      sequence_.emplace(calls_of(*kernels), symbols_, executable_.gpu());
      kernels_ = std::move(kernels);
    }
    if (!crowded_kernels_) crowded_kernels_ = executable_.crowded_kernels_at(symbols_);
    revision_ = revision;
  }

  Sequence& crowded_sequence() {
    if (!crowded_) crowded_.emplace(calls_of(*crowded_kernels_), symbols_, executable_.gpu());
    return *crowded_;
  }

  std::vector<KernelCall> calls_of(const KernelSet& kernels) const {
    std::vector<KernelCall> calls;
    calls.reserve(kernels.size());
    for (const LoadedKernel& kernel : kernels)
      calls.emplace_back(kernel, symbols_, executable_.weights());
    return calls;
  }

  CudaExecutable& executable_;
  Shape symbols_;
  KernelSetPtr kernels_;
  std::optional<Sequence> sequence_;
  KernelSetPtr crowded_kernels_;
  std::optional<Sequence> crowded_;
  int revision_ = -1;
  std::int64_t runs_ = 0;
  bool requested_ = false;
  bool classed_ = false;
};

std::unique_ptr<Instance> CudaExecutable::bind(std::span<const std::int64_t> symbols) {
  if (platform_.gpu == nullptr) fail("this plan was compiled for a GPU that is not here");
  return std::make_unique<CudaInstance>(*this, Shape(symbols.begin(), symbols.end()));
}

}  // namespace

std::unique_ptr<Executable> make_executable(const Schedule& schedule, Guards& guards,
                                            const Platform& platform) {
  return std::make_unique<CudaExecutable>(schedule, guards, platform);
}

}  // namespace roost::cuda
