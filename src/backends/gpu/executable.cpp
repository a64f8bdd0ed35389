#include "backends/gpu/executable.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <future>
#include <mutex>
#include <utility>

#include "backends/gpu/abilities.h"
#include "backends/gpu/assumptions.h"
#include "backends/gpu/background.h"
#include "backends/gpu/sequence.h"
#include "backends/gpu/specializations.h"
#include "backends/gpu/tuner.h"
#include "tensor/fail.h"

namespace roost::gpu {
namespace {

constexpr std::size_t kMostCandidates = 8;
/// With so many other runs under way, a run does better to leave them most of the GPU.
constexpr int kRunsToOverlap = 2;
/// A shape that has run this often gets kernels with its sizes built in.
constexpr int kRunsBeforeSpecializing = 32;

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

// For each step, what the next kernel that streams its weights will read.
std::vector<std::span<const StreamedWeight>> upcoming_weights(const KernelSet& kernels) {
  std::vector<std::span<const StreamedWeight>> upcoming(kernels.size());
  for (auto step = std::ssize(kernels) - 1; step > 0; --step) {
    const std::span own(kernels[step].kernel.streamed);
    upcoming[step - 1] = own.empty() ? upcoming[step] : own;
  }
  return upcoming;
}

// Among those whose size varies, in elements.
Dim largest_result(const Schedule& schedule) {
  Dim largest;
  for (const Step& step : schedule.steps) {
    const Dim size = element_count(step.shape);
    if (!size.is_constant() && size.hint() > largest.hint()) largest = size;
  }
  return largest;
}

std::string shapes_in(const Step& step) {
  std::string text = to_string(step.shape);
  for (const Expression& input : step.inputs) text += to_string(input.shape);
  return text;
}

// Steps that are timed run out of order and read stale indices, so their faults are not the run's.
template <class Work>
void ignoring_faults(DeviceState& device, const Launch& launch, const Work& work) {
  const StatusPtr ignored = Status::create(device, {});
  work(Launch{launch.queue, launch.slots, ignored->word()});
  ignored->ends_at(launch.queue.record());
}

class GpuExecutable final : public Executable {
 public:
  GpuExecutable(const Schedule& schedule, Guards& guards, KernelTable table)
      : table_(std::move(table)),
        plan_{schedule.slots, schedule.steps, schedule.decode_symbols},
        loops_(schedule.loops),
        read_plain_(gathered_slots(schedule)),
        wide_indices_(needs_wide_indices(schedule, guards, table_.target.wide_indices)),
        exceeds_cache_(schedule.weight_bytes() > table_.target.cache_bytes),
        work_(largest_result(schedule)),
        first_class_(size_class(guards.symbol_hints())) {
    if (wide_indices_ && !table_.target.wide_indices) {
      fail("{} cannot compute on a tensor of more than 2^30 elements", device().name());
    }
    leave_to_host(schedule, guards);
    CodegenContext general = context();
    general.shares_binaries = improves() && !guards.symbol_hints().empty();
    std::optional<Dims> aligned;
    if (!table_.options.is_model && is_large(schedule, guards)) {
      aligned = assume_alignment(guards);
      general.guards = &guards;
    }
    KernelSet kernels;
    kernels.reserve(plan_.steps.size());
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      kernels.push_back({step, std::move(candidates(step, aligned, general, 1).front())});
    }
    // Packing and uploading the weights overlaps the compiling.
    std::future<KernelSet> compiled = std::async(std::launch::async, load_kernels, kernels, job());
    if (platform().device() != nullptr) plan_.weights.pin(kernels, plan_.slots, device());
    general_ = share(compiled.get());
    for (Slot& slot : plan_.slots) slot.constant.reset();
  }

  std::unique_ptr<Instance> bind(std::span<const std::int64_t> symbols) override;

  std::string describe(int step, std::span<const std::int64_t> symbols) override {
    return kernels_at({symbols.begin(), symbols.end()}).alone->all().at(step).kernel.description;
  }

  bool runs_on_host(int step) const override { return on_host_.contains(step); }
  bool may_be_cut_short() const override { return table_.target.is_software; }

  DeviceState& device() const { return *platform().device(); }
  /// Changes whenever kernels_at may give a new answer.
  int revision() const { return special_.revision(); }

  Specializations::Entry kernels_at(const Shape& symbols) const {
    Specializations::Entry found = special_.find(steady(symbols));
    if (!found.alone) found = special_.find(size_class(symbols));
    if (!found.alone) found.alone = general_;
    return found;
  }

  std::unique_ptr<Replay> record(const PlanKernels& kernels, const Shape& symbols,
                                 const Launch& launch) const {
    return std::make_unique<Sequence>(kernels, symbols, loops_, on_host_, launch);
  }

  std::vector<double> time_steps(const Shape& symbols, const Launch& launch) {
    const PlanKernelsPtr kernels = kernels_at(symbols).alone;
    std::vector<double> seconds;
    ignoring_faults(device(), launch, [&](const Launch& quiet) {
      seconds = Sequence(*kernels, symbols, {}, on_host_, quiet).time(quiet);
    });
    return seconds;
  }

  bool has_same_trips(std::span<const std::int64_t> a, std::span<const std::int64_t> b) const {
    return std::ranges::all_of(loops_, [&](const StepLoop& loop) {
      return loop.trips.evaluate(a) == loop.trips.evaluate(b);
    });
  }

  // These two are false if the background is busy with other shapes.

  bool specialize_later(const Shape& symbols) {
    return compile_later(steady(symbols), built_in(symbols));
  }

  /// General kernels again, with tiles that suit this much work.
  bool suit_class_later(const Shape& symbols) {
    if (table_.target.is_software || !plan_.decode_symbols.empty() ||
        size_class(symbols) == first_class_ || special_.find(symbols).alone) {
      return true;
    }
    Dims hinted;
    for (int i = 0; i < std::ssize(symbols); ++i) hinted.push_back(Dim::symbol(i, symbols[i]));
    return compile_later(size_class(symbols), hinted);
  }

  void tune(const Shape& symbols, const Launch& launch) {
    // Two at once would spoil each other's timings, and might settle on different kernels.
    const std::lock_guard tuning(tuning_mutex_);
    if (table_.options.deterministic || special_.find(steady(symbols)).tuned) return;
    Tuner tuner = tuner_for(built_in(symbols), job());
    if (!table_.target.is_software) {
      ignoring_faults(device(), launch,
                      [&](const Launch& quiet) { tuner.measure(plan_, symbols, quiet); });
    }
    const PlanKernelsPtr best = share(tuner.best_known());
    special_.remember(steady(symbols), {best, overlapped_set(best->all(), symbols), true});
  }

 private:
  const Platform& platform() const { return *table_.platform; }
  CompileJob job() const { return {platform()}; }
  PlanKernelsPtr share(KernelSet kernels) const {
    return std::make_shared<const PlanKernels>(platform(), plan_, std::move(kernels));
  }
  /// Whether better kernels may replace the first ones, and so change the last bits of a result.
  bool improves() const { return table_.options.is_model && !table_.options.deterministic; }

  /// Kernels that run together are generated in one of these, and share its table.
  CodegenContext context() const {
    return {.platform = platform(),
            .target = table_.target,
            .slots = plan_.slots,
            .read_plain = read_plain_,
            .table = std::make_shared<DecodeTable>(DecodeTable{plan_.decode_symbols}),
            .wide_indices = wide_indices_,
            .exceeds_cache = exceeds_cache_};
  }

  /// Shape-specialised kernels serve every value of the decode symbols.
  Shape steady(Shape symbols) const {
    for (const int symbol : plan_.decode_symbols) symbols[symbol] = 0;
    return symbols;
  }
  /// What they have in the place of each symbol.
  Dims built_in(const Shape& symbols) const {
    Dims sizes = to_dims(symbols);
    for (const int i : plan_.decode_symbols) sizes[i] = Dim::symbol(i, symbols[i]);
    return sizes;
  }

  /// Each class has four times the work of the one before.
  std::int64_t size_class(const Shape& symbols) const {
    return static_cast<std::int64_t>(std::bit_width<std::uint64_t>(work_.evaluate(symbols)) / 2);
  }

  void leave_to_host(const Schedule& schedule, Guards& guards) {
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      const std::optional<std::string> missing = what_is_missing(plan_.steps[step], table_.target);
      if (!missing) continue;
      on_host_.try_emplace(step, schedule, step, *table_.options.host, guards, *missing);
      std::call_once(platform().store().warning, [&] {
        fmt::print(stderr,
                   "roost: {} cannot compute {}. Such steps run on the CPU, and explain lists "
                   "them.\n",
                   device().name(), *missing);
      });
    }
  }

  bool compile_later(const Specializations::Key& key, const Dims& sizes) {
    if (!improves() || special_.find(key).alone) return true;
    return background_.try_start([=, this](const std::atomic<bool>& cancelled) {
      special_.remember(key, {share(tuner_for(sizes, {platform(), &cancelled}).best_known())});
    });
  }

  /// Up to `most` ways to run a step, the one that is expected to be fastest first.
  std::vector<Kernel> candidates(int index, const std::optional<Dims>& sizes,
                                 const CodegenContext& context, std::size_t most) const {
    if (const auto host = on_host_.find(index); host != on_host_.end()) {
      return {{.description =
                   fmt::format("{} cannot compute {}", device().name(), host->second.missing())}};
    }
    const Step step = sizes ? plan_.steps[index].substitute(*sizes) : plan_.steps[index];
    const Family* family = *std::ranges::find_if(table_.families, [&](const Family* one) {
      return one == table_.families[step.family] || (one->adopts && one->adopts(step, context));
    });
    const Variants variants = family->variants(step, context);
    if (const std::optional<int>& choice = table_.options.kernel_choice) {
      return {variants[*choice % variants.size()]()};
    }
    std::vector<Kernel> kernels;
    kernels.reserve(most);
    for (std::size_t i = 0; i < std::min(most, variants.size()); ++i)
      kernels.push_back(variants[i]());
    return kernels;
  }

  /// Weights are held once, so a kernel that wants another packing is of no use.
  bool lacks_weights(const Kernel& kernel) const {
    return std::ranges::any_of(kernel.pointers, [&](const Pointer& pointer) {
      return is_weight(pointer, plan_.slots) && !plan_.weights.find(pointer);
    });
  }

  Tuner tuner_for(const Dims& sizes, const CompileJob& job) const {
    CodegenContext shared = context();
    const std::vector<std::span<const StreamedWeight>> upcoming = upcoming_weights(general_->all());
    std::vector<std::vector<Kernel>> all;
    std::vector<std::string> shapes;
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      shared.upcoming = upcoming[step];
      if (step > 0 && loops_.empty()) shared.previous = &plan_.steps[step - 1];
      std::vector<Kernel>& kernels =
          all.emplace_back(candidates(step, sizes, shared, kMostCandidates));
      std::erase_if(kernels, [&](const Kernel& kernel) { return lacks_weights(kernel); });
      if (kernels.empty()) kernels = candidates(step, std::nullopt, shared, 1);
      shapes.push_back(shapes_in(plan_.steps[step].substitute(sizes)));
    }
    return {std::move(all), shapes, job};
  }

  /// The tuned kernels, with Family::overlapped in the place of each that has one. Null if none
  /// has.
  PlanKernelsPtr overlapped_set(KernelSet kernels, const Shape& symbols) const {
    if (!plan_.decode_symbols.empty()) return nullptr;
    const Dims sizes = to_dims(symbols);
    const CodegenContext shared = context();
    bool differs = false;
    for (LoadedKernel& one : kernels) {
      const Step& step = plan_.steps[one.step];
      const auto overlapped = table_.families[step.family]->overlapped;
      if (overlapped == nullptr) continue;
      std::optional<Kernel> kernel = overlapped(step.substitute(sizes), shared, one.kernel);
      if (!kernel || lacks_weights(*kernel)) continue;
      one.kernel = std::move(*kernel);
      differs = true;
    }
    if (!differs) return nullptr;
    return share(load_kernels(std::move(kernels), job()));
  }

  KernelTable table_;
  ResidentPlan plan_;
  std::vector<StepLoop> loops_;
  HostSteps on_host_;
  std::vector<bool> read_plain_;
  bool wide_indices_;
  bool exceeds_cache_;
  Dim work_;
  std::int64_t first_class_;
  PlanKernelsPtr general_;

  std::mutex tuning_mutex_;
  Specializations special_;
  /// Last, so that its work ends before anything that it uses is destroyed.
  BackgroundTask background_;
};

class GpuInstance final : public Instance {
 public:
  GpuInstance(GpuExecutable& executable, Shape symbols)
      : executable_(executable), symbols_(std::move(symbols)) {}

  void launch(const Launch& launch) override {
    replay_for(launch).run(launch);
    if (!classed_) classed_ = executable_.suit_class_later(symbols_);
    if (!requested_ && ++runs_ >= kRunsBeforeSpecializing) {
      requested_ = executable_.specialize_later(symbols_);
    }
  }

  bool advance(std::span<const std::int64_t> symbols) override {
    if (!executable_.has_same_trips(symbols_, symbols)) return false;
    // If this fails halfway, the kernels are recorded anew.
    std::unique_ptr<Replay> replay = std::move(alone_.replay);
    if (replay) replay->advance(symbols);
    symbols_.assign(symbols.begin(), symbols.end());
    alone_.replay = std::move(replay);
    return true;
  }

  void warm_up(const Launch& launch) override {
    executable_.tune(symbols_, launch);
    // CUDA builds its graph on the second run.
    for (int run = 0; run < 2; ++run) replay_for(launch).run(launch);
    launch.queue.record()->wait();
  }

  std::vector<double> time_steps(const Launch& launch) override {
    return executable_.time_steps(symbols_, launch);
  }

 private:
  struct Recorded {
    PlanKernelsPtr kernels;
    /// Null until it is needed.
    std::unique_ptr<Replay> replay;

    void use(PlanKernelsPtr latest) {
      if (latest == kernels) return;
      replay.reset();
      kernels = std::move(latest);
    }
  };

  Replay& replay_for(const Launch& launch) {
    if (const int revision = executable_.revision(); revision != revision_) {
      const Specializations::Entry latest = executable_.kernels_at(symbols_);
      alone_.use(latest.alone);
      overlapped_.use(latest.overlapped);
      revision_ = revision;
    }
    const bool overlaps = overlapped_.kernels != nullptr && launch.other_runs >= kRunsToOverlap;
    if (overlaps) ++executable_.device().counters().runs_overlapped;
    Recorded& chosen = overlaps ? overlapped_ : alone_;
    if (!chosen.replay) chosen.replay = executable_.record(*chosen.kernels, symbols_, launch);
    return *chosen.replay;
  }

  GpuExecutable& executable_;
  Shape symbols_;
  Recorded alone_;
  Recorded overlapped_;
  int revision_ = -1;
  std::int64_t runs_ = 0;
  bool requested_ = false;
  bool classed_ = false;
};

std::unique_ptr<Instance> GpuExecutable::bind(std::span<const std::int64_t> symbols) {
  if (platform().device() == nullptr) fail("this plan was compiled for a GPU that is not here");
  return std::make_unique<GpuInstance>(*this, Shape(symbols.begin(), symbols.end()));
}

}  // namespace

std::unique_ptr<Executable> make_executable(const Schedule& schedule, Guards& guards,
                                            const KernelTable& table) {
  return std::make_unique<GpuExecutable>(schedule, guards, table);
}

}  // namespace roost::gpu
