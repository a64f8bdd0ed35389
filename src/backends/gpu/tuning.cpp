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

void add_step(std::vector<TuningGroup>& groups, const std::string& key, std::size_t candidates) {
  int step = 0;
  for (const TuningGroup& group : groups) step += static_cast<int>(group.steps.size());
  auto group = std::find_if(groups.begin(), groups.end(),
                            [&](const TuningGroup& other) { return other.key == key; });
  if (group == groups.end())
    group = groups.insert(group, {key, {}, stored_choice(key, candidates)});
  group->steps.push_back(step);
}

}  // namespace roost::gpu
