#include "backends/cpu/step_timer.h"

#include <algorithm>
#include <chrono>

namespace roost::cpu {

std::vector<double> time_kernels(std::span<const std::shared_ptr<const Kernel>> kernels,
                                 const Context& context) {
  using Clock = std::chrono::steady_clock;
  constexpr int kFewestRuns = 3;
  constexpr int kMostRuns = 51;
  constexpr std::chrono::milliseconds kBudget(200);

  for (const auto& kernel : kernels) kernel->run(context);  // The first run faults pages in.
  std::vector<std::vector<double>> samples(kernels.size());
  const Clock::time_point deadline = Clock::now() + kBudget;
  for (int run = 0; run < kFewestRuns || (run < kMostRuns && Clock::now() < deadline); ++run) {
    for (std::size_t step = 0; step < kernels.size(); ++step) {
      const Clock::time_point start = Clock::now();
      kernels[step]->run(context);
      samples[step].push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
  }
  std::vector<double> medians;
  medians.reserve(samples.size());
  for (std::vector<double>& seconds : samples) {
    std::sort(seconds.begin(), seconds.end());
    medians.push_back(seconds[seconds.size() / 2]);
  }
  return medians;
}

}  // namespace roost::cpu
