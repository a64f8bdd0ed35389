#include "backends/cpu/step_timer.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <numeric>

namespace roost::cpu {
namespace {

/// The least seconds of each kernel, since page faults and other processes only ever add to them.
/// All run in order several times, so that the caches hold what they do in a real run.
std::vector<double> time_kernels(std::span<const SharedKernel> kernels, const RunContext& context) {
  using Clock = std::chrono::steady_clock;
  constexpr int kFewestRuns = 5;
  constexpr int kMostRuns = 50;
  constexpr std::chrono::milliseconds kBudget(200);

  std::vector<double> least(kernels.size(), std::numeric_limits<double>::infinity());
  const Clock::time_point deadline = Clock::now() + kBudget;
  for (int run = 0; run < kFewestRuns || (run < kMostRuns && Clock::now() < deadline); ++run) {
    for (std::size_t step = 0; step < kernels.size(); ++step) {
      const Clock::time_point start = Clock::now();
      kernels[step]->run(context);
      const std::chrono::duration<double> taken = Clock::now() - start;
      least[step] = std::min(least[step], taken.count());
    }
  }
  return least;
}

}  // namespace

std::vector<double> time_stages(std::span<const Stage> stages, const RunContext& context) {
  std::vector<SharedKernel> apart;
  std::vector<SharedKernel> together;
  for (const Stage& stage : stages) {
    apart.insert(apart.end(), stage.steps.begin(), stage.steps.end());
    together.push_back(stage.kernel);
  }
  std::vector<double> seconds = time_kernels(apart, context);
  if (together.size() == apart.size()) return seconds;

  const std::vector<double> totals = time_kernels(together, context);
  auto step = seconds.begin();
  for (std::size_t index = 0; index < stages.size(); ++index) {
    const auto end = step + std::ssize(stages[index].steps);
    const double sum = std::accumulate(step, end, 0.0);
    for (; step != end; ++step) *step *= sum > 0 ? totals[index] / sum : 0;
  }
  return seconds;
}

}  // namespace roost::cpu
