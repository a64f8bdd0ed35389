#include "backends/cuda/execution/tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <deque>

#include "backends/cuda/execution/sequence.h"
#include "backends/gpu/disk_cache.h"

namespace roost::cuda {
namespace {

std::string key_of(const std::vector<Kernel>& candidates, const std::string& gpu) {
  std::string text = gpu;
  for (const Kernel& kernel : candidates) {
    text += kernel.source + to_string(kernel.dims) + to_string(kernel.blocks);
  }
  return digest(text) + ".choice";
}

// A kernel runs between its real neighbours, since they decide what is in the cache and how much
// of its start overlaps their end.
std::vector<int> steps_around(const TuningGroup& group, std::int64_t step_count) {
  constexpr std::size_t kVisits = 12;
  // The neighbours of the first and the last may overwrite what the others share.
  std::span<const int> visited = group.steps;
  if (visited.size() > 2) visited = visited.subspan(1, visited.size() - 2);
  std::vector<int> steps;
  for (std::size_t visit = 0; visit < kVisits; ++visit) {
    const int step = visited[visit % visited.size()];
    for (int i = std::max(step - 1, 0); i <= step + 1 && i < step_count; ++i) steps.push_back(i);
  }
  return steps;
}

// They take turns, because a GPU's clock falls as it works.
std::vector<double> microseconds_of(std::deque<Sequence>& trials, const Launch& launch) {
  // A sequence becomes a graph on its second run.
  constexpr int kUntimedRuns = 2;
  constexpr int kRuns = 5;
  std::vector<std::vector<double>> samples(trials.size());
  for (int run = -kUntimedRuns; run < kRuns; ++run) {
    for (std::size_t i = 0; i < trials.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      trials[i].run(launch);
      ROOST_CUDA(cuStreamSynchronize, static_cast<CUstream>(launch.queue.handle()));
      const std::chrono::duration<double, std::micro> time =
          std::chrono::steady_clock::now() - start;
      if (run >= 0) samples[i].push_back(time.count());
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& times : samples) {
    std::sort(times.begin(), times.end());
    medians.push_back(times[kRuns / 2]);
  }
  return medians;
}

}  // namespace

KernelSet load_set(std::vector<Kernel> kernels, const CompileJob& job) {
  std::vector<const Kernel*> list;
  list.reserve(kernels.size());
  for (const Kernel& kernel : kernels) list.push_back(&kernel);
  const std::vector<ModulePtr> modules = load_kernels(list, job);
  KernelSet set;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    kernels[i].source = {};
    set.push_back({std::move(kernels[i]), modules[i]});
  }
  return set;
}

Tuner::Tuner(std::vector<std::vector<Kernel>> candidates, Shape symbols, const CompileJob& job)
    : candidates_(std::move(candidates)), symbols_(std::move(symbols)), job_(job) {
  const std::string gpu =
      fmt::format("{} {}", toolchain_digest(job.target), job.target.multiprocessors);
  StepGrouper grouper(groups_);
  for (const std::vector<Kernel>& kernels : candidates_) {
    grouper.add_step(key_of(kernels, gpu), kernels.size());
  }
}

KernelSet Tuner::best_known() const {
  std::vector<Kernel> kernels(candidates_.size());
  for (const Group& group : groups_) {
    for (const int step : group.steps) kernels[step] = candidates_[step][group.choice.value_or(0)];
  }
  return load_set(std::move(kernels), job_);
}

void Tuner::measure(const Launch& launch, const Weights& weights) {
  std::vector<const Kernel*> untried;
  for (const Group& group : groups_) {
    if (group.choice) continue;
    for (const Kernel& kernel : candidates_[group.steps.front()]) untried.push_back(&kernel);
  }
  if (untried.empty()) return;
  const std::vector<ModulePtr> modules = load_kernels(untried, job_);
  KernelSet kernels = best_known();

  auto module = modules.begin();
  for (Group& group : groups_) {
    if (group.choice) continue;
    const auto use = [&](std::size_t choice) {
      for (const int step : group.steps)
        kernels[step] = {candidates_[step][choice], module[choice]};
    };
    // Attention's time depends on what its spans hold, so the steps before it run first.
    std::vector<KernelCall> before;
    before.reserve(group.steps.front());
    for (int step = 0; step < group.steps.front(); ++step) {
      before.emplace_back(kernels[step], symbols_, weights);
    }
    Sequence prefix(std::move(before), symbols_, *job_.gpu);
    prefix.run(launch);

    // A sequence points at its kernels, so each candidate has a set of its own.
    std::deque<KernelSet> sets;
    std::deque<Sequence> trials;
    for (std::size_t choice = 0; choice < candidates_[group.steps.front()].size(); ++choice) {
      use(choice);
      KernelSet& visited = sets.emplace_back();
      for (const int step : steps_around(group, std::ssize(kernels)))
        visited.push_back(kernels[step]);
      std::vector<KernelCall> calls;
      for (LoadedKernel& kernel : visited) {
        kernel.kernel.source = {};
        calls.emplace_back(kernel, symbols_, weights);
      }
      trials.emplace_back(std::move(calls), symbols_, *job_.gpu);
    }
    const std::vector<double> times = microseconds_of(trials, launch);
    use(group.choose(times));
    module += std::ssize(times);
  }
}

}  // namespace roost::cuda
