#include "backends/vulkan/execution/executable.h"

#include <algorithm>
#include <cstdio>
#include <future>

#include "backends/gpu/assumptions.h"
#include "backends/gpu/background.h"
#include "backends/gpu/specializations.h"
#include "backends/vulkan/abilities.h"
#include "backends/vulkan/execution/tuner.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost::vulkan {
namespace {

constexpr std::size_t kMostCandidates = 8;

using ShaderSetPtr = std::shared_ptr<const ShaderSet>;

class VulkanExecutable final : public Executable {
 public:
  VulkanExecutable(const Schedule& schedule, Guards& guards, Gpu& gpu, BackendOptions options)
      : options_(std::move(options)),
        plan_{gpu, schedule.slots, schedule.steps, schedule.drifting,
              std::vector<VkDeviceAddress>(schedule.slots.size())},
        context_{plan_.slots, gpu.target()},
        special_(schedule.drifting) {
    refuse_large_tensors(schedule, guards, gpu.name());
    leave_to_host(schedule, guards);
    std::optional<Dims> aligned;
    if (!options_.is_model && is_large(schedule, guards)) aligned = assume_alignment(guards);
    std::vector<Shader> shaders;
    shaders.reserve(plan_.steps.size());
    for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
      shaders.push_back(std::move(candidates(step, aligned, 1).front()));
    }
    // Uploading the weights overlaps the compiling.
    std::future<ShaderSet> compiled =
        std::async(std::launch::async, load_set, shaders, std::ref(gpu.pipelines()), job());
    for (const Shader& shader : shaders) pin_weights(shader);
    general_ = std::make_shared<const ShaderSet>(compiled.get());
    for (Slot& slot : plan_.slots) slot.constant.reset();
  }

  std::unique_ptr<Instance> bind(std::span<const std::int64_t> symbols) override;

  std::string describe(int step, std::span<const std::int64_t> symbols) override {
    return shaders_at({symbols.begin(), symbols.end()})->at(step).shader.description;
  }

  bool runs_on_host(int step) const override { return plan_.on_host.contains(step); }

  const Resident& plan() const { return plan_; }
  /// Changes whenever shaders_at may give a new answer.
  int revision() const { return special_.revision(); }

  ShaderSetPtr shaders_at(const Shape& symbols) {
    const ShaderSetPtr special = special_.find(symbols);
    return special ? special : general_;
  }

  /// False if the background is busy with other shapes.
  bool specialize_later(const Shape& symbols) {
    if (!options_.is_model || special_.find(symbols)) return true;
    return background_.try_start([this, symbols](const std::atomic<bool>& cancelled) {
      const CompileJob quiet{plan_.gpu.counters().kernels_compiled_in_background, 2, &cancelled};
      special_.remember(
          {symbols, std::make_shared<const ShaderSet>(tuner_for(symbols, quiet).best_known())});
    });
  }

  void tune(const Shape& symbols, const Launch& launch) {
    // Two at once would spoil each other's timings, and might settle on different shaders.
    const std::lock_guard tuning(tuning_mutex_);
    if (special_.is_tuned(symbols)) return;
    Tuner tuner = tuner_for(symbols, job());
    // A software device would spend longer compiling the candidates than any of them saves.
    const Adapter& adapter = plan_.gpu.adapter();
    if (adapter.timestamp_bits > 0 && adapter.target.unrolls) tuner.measure(symbols, launch);
    special_.remember({symbols, std::make_shared<const ShaderSet>(tuner.best_known()), true});
  }

 private:
  CompileJob job() const { return {plan_.gpu.counters().kernels_compiled}; }

  void leave_to_host(const Schedule& schedule, Guards& guards) {
    Gpu& gpu = plan_.gpu;
    for (int step = 0; step < std::ssize(plan_.steps); ++step) {
      const std::optional<std::string> missing = what_is_missing(plan_.steps[step], gpu.target());
      if (!missing) continue;
      plan_.on_host.try_emplace(step, schedule, step, *options_.host, guards, *missing);
      std::call_once(gpu.warned(), [&] {
        fmt::print(stderr,
                   "roost: {} cannot compute {}. Such steps run on the CPU, and explain lists "
                   "them.\n",
                   gpu.name(), *missing);
      });
    }
  }

  void pin_weights(const Shader& shader) {
    for (const int slot : shader.slots) {
      if (slot == Shader::kStatus || plan_.weights[slot] != 0) continue;
      const std::optional<Tensor>& constant = plan_.slots[slot].constant;
      if (!constant || constant->size() == 0) continue;
      const std::span<const std::byte> bytes = constant->bytes();
      pinned_.push_back(
          plan_.gpu.weight(weight_key(bytes, "plain"), bytes.size(),
                           [&](std::byte* to) { std::copy(bytes.begin(), bytes.end(), to); }));
      plan_.weights[slot] = plan_.gpu.tensors().locate(pinned_.back()->data()).address;
    }
  }

  std::vector<Shader> candidates(std::size_t index, const std::optional<Dims>& sizes,
                                 std::size_t most) const {
    if (const auto on_host = plan_.on_host.find(index); on_host != plan_.on_host.end()) {
      return {{fmt::format("{} cannot compute {}", plan_.gpu.name(), on_host->second.missing())}};
    }
    const Step step = sizes ? plan_.steps[index].substitute(*sizes) : plan_.steps[index];
    const std::optional<int>& choice = options_.kernel_choice;
    if (!choice) return shaders_for(step, context_, most);
    const std::vector<Shader> all = shaders_for(step, context_, *choice + 1);
    return {all[*choice % all.size()]};
  }

  Tuner tuner_for(const Shape& symbols, const CompileJob& job) const {
    const std::optional<Dims> sizes = special_.sizes(symbols);
    std::vector<std::vector<Shader>> all;
    all.reserve(plan_.steps.size());
    for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
      all.push_back(candidates(step, sizes, kMostCandidates));
    }
    return {plan_, std::move(all), job};
  }

  BackendOptions options_;
  Resident plan_;
  Context context_;
  std::vector<BufferPtr> pinned_;
  ShaderSetPtr general_;

  std::mutex tuning_mutex_;
  Specializations<ShaderSet> special_;
  /// Last, so that its work ends before anything that it uses is destroyed.
  BackgroundTask background_;
};

class VulkanInstance final : public Instance {
 public:
  VulkanInstance(VulkanExecutable& executable, Shape symbols)
      : executable_(executable), symbols_(std::move(symbols)) {}

  void launch(const Launch& launch) override {
    current(launch).run(launch);
    if (!requested_ && ++runs_ >= kRunsBeforeSpecializing) {
      requested_ = executable_.specialize_later(symbols_);
    }
  }

  bool drift(std::span<const std::int64_t> symbols) override {
    // If this fails halfway, the sequence is made anew.
    std::unique_ptr<Sequence> sequence = std::move(sequence_);
    if (sequence) sequence->drift(symbols);
    symbols_.assign(symbols.begin(), symbols.end());
    sequence_ = std::move(sequence);
    return true;
  }

  void warm_up(const Launch& launch) override {
    executable_.tune(symbols_, launch);
    current(launch).run(launch);
    launch.queue.record()->wait();
  }

  std::vector<double> time_steps(const Launch& launch) override {
    if (executable_.plan().gpu.adapter().timestamp_bits == 0) return {};
    return current(launch).time(launch);
  }

 private:
  Sequence& current(const Launch& launch) {
    const int revision = executable_.revision();
    if (sequence_ && revision == revision_) return *sequence_;
    if (ShaderSetPtr shaders = executable_.shaders_at(symbols_);
        !sequence_ || shaders != shaders_) {
      sequence_ = std::make_unique<Sequence>(executable_.plan(), *shaders, symbols_, launch);
      shaders_ = std::move(shaders);
    }
    revision_ = revision;
    return *sequence_;
  }

  VulkanExecutable& executable_;
  Shape symbols_;
  ShaderSetPtr shaders_;
  std::unique_ptr<Sequence> sequence_;
  int revision_ = 0;
  std::int64_t runs_ = 0;
  bool requested_ = false;
};

std::unique_ptr<Instance> VulkanExecutable::bind(std::span<const std::int64_t> symbols) {
  return std::make_unique<VulkanInstance>(*this, Shape(symbols.begin(), symbols.end()));
}

}  // namespace

std::unique_ptr<Executable> make_executable(const Schedule& schedule, Guards& guards, Gpu& gpu,
                                            const BackendOptions& options) {
  return std::make_unique<VulkanExecutable>(schedule, guards, gpu, options);
}

}  // namespace roost::vulkan
