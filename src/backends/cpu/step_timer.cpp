#include "backends/cpu/step_timer.h"

#include <algorithm>
#include <chrono>
#include <limits>

namespace roost::cpu {

std::vector<double> time_kernels(std::span<const std::shared_ptr<const Kernel>> kernels,
                                 const Context& context) {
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

}  // namespace roost::cpu
