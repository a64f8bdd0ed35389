#include "backends/cuda/execution/tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>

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

}  // namespace

KernelSet load_set(std::vector<Kernel> kernels, const CompileJob& job) {
  std::vector<const Kernel*> list;
  list.reserve(kernels.size());
  for (const Kernel& kernel : kernels) list.push_back(&kernel);
  const std::vector<CUfunction> functions = load_kernels(list, job);
  KernelSet set;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    kernels[i].source = {};
    set.push_back({std::move(kernels[i]), functions[i]});
  }
  return set;
}

Tuner::Tuner(std::vector<std::vector<Kernel>> candidates, Shape symbols, const CompileJob& job)
    : candidates_(std::move(candidates)), symbols_(std::move(symbols)), job_(job) {
  const std::string gpu =
      fmt::format("{} {}", toolchain_digest(job.target), job.target.multiprocessors);
  for (const std::vector<Kernel>& kernels : candidates_) {
    add_step(groups_, key_of(kernels, gpu), kernels.size());
  }
}

KernelSet Tuner::best_known() const {
  std::vector<Kernel> kernels(candidates_.size());
  for (const Group& group : groups_) {
    for (const int step : group.steps) kernels[step] = candidates_[step][group.choice.value_or(0)];
  }
  return load_set(std::move(kernels), job_);
}

// A kernel runs between its real neighbours, since they decide what is in the cache and how much
// of its start overlaps their end.
double Tuner::time(const Group& group, const KernelSet& kernels, const Launch& launch,
                   const Weights& weights) const {
  constexpr std::size_t kVisits = 12;
  constexpr int kRuns = 7;
  std::vector<KernelCall> calls;
  for (std::size_t visit = 0; visit < kVisits; ++visit) {
    const int step = group.steps[visit % group.steps.size()];
    const int last = std::min<int>(step + 1, static_cast<int>(kernels.size()) - 1);
    for (int i = std::max(step - 1, 0); i <= last; ++i)
      calls.emplace_back(kernels[i], symbols_, weights);
  }
  Sequence sequence(std::move(calls), symbols_, *job_.gpu);
  std::chrono::duration<double, std::micro> best = std::chrono::hours(1);
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    sequence.run(launch);
    ROOST_CUDA(cuStreamSynchronize, static_cast<CUstream>(launch.queue.handle()));
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count() / kVisits;
}

void Tuner::measure(const Launch& launch, const Weights& weights) {
  std::vector<const Kernel*> untried;
  for (const Group& group : groups_) {
    if (group.choice) continue;
    for (const Kernel& kernel : candidates_[group.steps.front()]) untried.push_back(&kernel);
  }
  if (untried.empty()) return;
  const std::vector<CUfunction> functions = load_kernels(untried, job_);
  KernelSet kernels = best_known();

  auto function = functions.begin();
  for (Group& group : groups_) {
    if (group.choice) continue;
    const auto use = [&](std::size_t choice) {
      for (const int step : group.steps)
        kernels[step] = {candidates_[step][choice], function[choice]};
    };
    std::vector<double> times(candidates_[group.steps.front()].size());
    for (std::size_t choice = 0; choice < times.size(); ++choice) {
      use(choice);
      times[choice] = time(group, kernels, launch, weights);
    }
    use(group.choose(times));
    function += std::ssize(times);
  }
}

}  // namespace roost::cuda
