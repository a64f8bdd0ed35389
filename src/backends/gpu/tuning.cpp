#include "backends/gpu/tuning.h"

#include <algorithm>

#include "backends/gpu/disk_cache.h"

namespace roost::gpu {
namespace {

std::optional<std::size_t> stored_choice(const std::string& key, std::size_t count) {
  if (count == 1) return 0;
  const std::optional<std::string> stored = read_cached(key);
  for (std::size_t choice = 0; stored && choice < count; ++choice) {
    if (*stored == std::to_string(choice)) return choice;
  }
  return std::nullopt;
}

}  // namespace

std::size_t TuningGroup::choose(std::span<const double> times) {
  choice = std::min_element(times.begin(), times.end()) - times.begin();
  write_cached(key, std::to_string(*choice));
  return *choice;
}

void StepGrouper::add_step(const std::string& key, std::size_t candidates) {
  const auto [position, is_new] = positions_.try_emplace(key, groups_.size());
  if (is_new) groups_.push_back({key, {}, stored_choice(key, candidates)});
  groups_[position->second].steps.push_back(step_count_++);
}

}  // namespace roost::gpu
