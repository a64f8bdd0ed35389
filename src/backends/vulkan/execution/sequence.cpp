#include "backends/vulkan/execution/sequence.h"

#include <chrono>

#include "backends/vulkan/execution/hazards.h"

namespace roost::vulkan {

Sequence::Sequence(const Resident& plan, const ShaderSet& shaders, Shape symbols,
                   const Launch& launch)
    : gpu_(plan.gpu), symbols_(std::move(symbols)) {
  const SlotMap map{plan.slots, launch.slots, symbols_, plan.drifting};
  for (std::size_t first = 0; first < shaders.size();) {
    const auto next = plan.on_host.lower_bound(first);
    const std::size_t count = (next == plan.on_host.end() ? shaders.size() : next->first) - first;
    Stretch& stretch = stretches_.emplace_back();
    if (count == 0) {
      stretch.on_host = &next->second;
      ++first;
      continue;
    }
    stretch.recording.emplace(Arguments::Setting{gpu_, plan.weights, plan.drifting},
                              std::span(shaders).subspan(first, count),
                              find_barriers(std::span(plan.steps).subspan(first, count), map),
                              symbols_);
    first += count;
  }
}

void Sequence::drift(std::span<const std::int64_t> symbols) {
  for (Stretch& stretch : stretches_) {
    if (stretch.recording) stretch.recording->drift(symbols);
  }
  symbols_.assign(symbols.begin(), symbols.end());
}

void Sequence::run(const Launch& launch) {
  for (Stretch& stretch : stretches_) {
    if (stretch.recording) {
      stretch.recording->run(launch);
    } else {
      stretch.on_host->run(launch, symbols_, gpu_);
    }
  }
}

std::vector<double> Sequence::time(const Launch& launch) {
  std::vector<double> seconds;
  for (Stretch& stretch : stretches_) {
    if (stretch.recording) {
      const std::vector<double> part = stretch.recording->time(launch);
      seconds.insert(seconds.end(), part.begin(), part.end());
    } else {
      const auto start = std::chrono::steady_clock::now();
      stretch.on_host->run(launch, symbols_, gpu_);
      seconds.push_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
  }
  return seconds;
}

}  // namespace roost::vulkan
