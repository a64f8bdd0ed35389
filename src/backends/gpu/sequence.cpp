#include "backends/gpu/sequence.h"

#include <chrono>

namespace roost::gpu {

Sequence::Sequence(const Platform& platform, const BoundKernels& bound, const HostSteps& on_host,
                   const Launch& launch)
    : device_(*platform.device()), symbols_(bound.symbols) {
  const auto total = static_cast<int>(bound.kernels.size());
  for (int first = 0; first < total;) {
    const auto next = on_host.lower_bound(first);
    const int count = (next == on_host.end() ? total : next->first) - first;
    if (count == 0) {
      stretches_.push_back({.on_host = &next->second});
    } else {
      stretches_.push_back(
          {platform.record({bound.plan, bound.kernels.subspan(first, count), symbols_}, launch)});
    }
    first += std::max(count, 1);
  }
}

void Sequence::advance(std::span<const std::int64_t> symbols) {
  for (Stretch& stretch : stretches_) {
    if (stretch.kernels) stretch.kernels->advance(symbols);
  }
  symbols_.assign(symbols.begin(), symbols.end());
}

void Sequence::run(const Launch& launch) {
  for (Stretch& stretch : stretches_) {
    if (stretch.kernels) {
      stretch.kernels->run(launch);
    } else {
      stretch.on_host->run(launch, symbols_, device_);
    }
  }
}

std::vector<double> Sequence::time(const Launch& launch) {
  std::vector<double> seconds;
  for (Stretch& stretch : stretches_) {
    if (stretch.kernels) {
      const std::vector<double> part = stretch.kernels->time(launch);
      if (part.empty()) return {};
      seconds.insert(seconds.end(), part.begin(), part.end());
    } else {
      const auto start = std::chrono::steady_clock::now();
      stretch.on_host->run(launch, symbols_, device_);
      seconds.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  return seconds;
}

}  // namespace roost::gpu
