#include "backends/gpu/tuner.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "backends/gpu/disk_cache.h"

namespace roost::gpu {
namespace {

constexpr std::size_t kVisits = 12;
// CUDA builds its graph on the second run.
constexpr int kUntimedRuns = 2;

std::string key_of(const std::vector<Kernel>& candidates, std::string text) {
  for (const Kernel& kernel : candidates) text += kernel.source;
  return digest(text) + ".choice";
}

std::optional<std::size_t> stored_choice(const std::string& key, std::size_t count) {
  if (count == 1) return 0;
  const std::optional<std::string> stored = read_cached(key);
  for (std::size_t choice = 0; stored && choice < count; ++choice) {
    if (*stored == std::to_string(choice)) return choice;
  }
  return std::nullopt;
}

// A kernel runs between its real neighbours, since they decide what is in the cache and how much
// of its start overlaps their end.
std::vector<int> steps_around(std::span<const int> visited, std::int64_t step_count) {
  // The neighbours of the first and the last may overwrite what the others share.
  if (visited.size() > 2) visited = visited.subspan(1, visited.size() - 2);
  std::vector<int> steps;
  for (std::size_t visit = 0; visit < kVisits; ++visit) {
    const int step = visited[visit % visited.size()];
    for (int i = std::max(step - 1, 0); i <= step + 1 && i < step_count; ++i) steps.push_back(i);
  }
  return steps;
}

/// Some steps of a plan, with copies of their kernels. Those on the host are left out.
struct Trial {
  KernelSet kernels;
  std::unique_ptr<Replay> replay;
};

double seconds_of(const Trial& trial, const Launch& launch) {
  const auto start = std::chrono::steady_clock::now();
  trial.replay->run(launch);
  launch.queue.record()->wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// They take turns, because a GPU's clock falls as it works.
std::size_t quickest(const std::deque<Trial>& trials, const Launch& launch) {
  constexpr int kRuns = 5;
  // A trial this long has next to no noise, and no launches to speak of.
  constexpr double kLong = 4e-3;
  // One whose best run is behind by more than noise explains is run no more.
  constexpr double kNoiseFactor = 1.03;
  constexpr double kNoiseSeconds = 50e-6;
  struct Entrant {
    std::size_t trial;
    std::vector<double> samples;
    double least = std::numeric_limits<double>::infinity();
  };
  std::vector<Entrant> entrants(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) entrants[i].trial = i;
  for (int run = 1; run <= kUntimedRuns + kRuns && entrants.size() > 1; ++run) {
    for (Entrant& one : entrants) {
      const double seconds = seconds_of(trials[one.trial], launch);
      one.least = std::min(one.least, seconds);
      if (run > kUntimedRuns)
        one.samples.insert(std::ranges::upper_bound(one.samples, seconds), seconds);
    }
    if (run <= kUntimedRuns) continue;
    const double best = std::ranges::min_element(entrants, {}, &Entrant::least)->least;
    if (best > kLong) break;
    std::erase_if(entrants, [&](const Entrant& one) {
      return one.least > best * kNoiseFactor + kNoiseSeconds;
    });
  }
  const auto median = [](const Entrant& one) { return one.samples[one.samples.size() / 2]; };
  return std::ranges::min_element(entrants, {}, median)->trial;
}

// Compiling is nearly all of the wait, so a large plan tries only the candidates that may save the
// most: those of slow steps, which were expected to do well. Every group has compiled one already.
// This cuts `entrants`, which has the number of each group's.
template <class TimeOf>
void share_budget(std::vector<std::size_t>& entrants, std::size_t groups, const TimeOf& time_of) {
  constexpr std::size_t kMostKernels = 288;
  constexpr std::size_t kFewestOthers = 96;
  const std::size_t budget = kMostKernels - std::min(groups, kMostKernels - kFewestOthers);
  std::size_t others = 0;
  for (const std::size_t count : entrants) others += count - 1;
  if (others <= budget) return;

  std::vector<std::pair<double, std::size_t>> promises;
  for (std::size_t i = 0; i < entrants.size(); ++i) {
    const double time = time_of(i);
    for (std::size_t rank = 1; rank < entrants[i]; ++rank) {
      promises.emplace_back(time / static_cast<double>(rank + 1), i);
    }
    entrants[i] = 1;
  }
  std::ranges::sort(promises, std::greater());
  for (const auto& [promise, i] : std::span(promises).first(budget)) ++entrants[i];
}

}  // namespace

Tuner::Tuner(std::vector<std::vector<Kernel>> candidates, std::span<const std::string> sizes,
             const CompileJob& job)
    : candidates_(std::move(candidates)), job_(job) {
  const Target& target = job.platform.target();
  const std::string gpu =
      fmt::format("{} {} {}", toolchain_digest(job.platform), target.name, target.cores);
  std::unordered_map<std::string, std::size_t> positions;
  for (int step = 0; step < std::ssize(candidates_); ++step) {
    const std::string key = key_of(candidates_[step], gpu + sizes[step]);
    const auto [position, is_new] = positions.try_emplace(key, groups_.size());
    if (is_new) groups_.push_back({key, {}, stored_choice(key, candidates_[step].size())});
    groups_[position->second].steps.push_back(step);
  }
}

KernelSet Tuner::best_known() const {
  KernelSet kernels(candidates_.size());
  for (const Group& group : groups_) {
    for (const int step : group.steps) {
      kernels[step] = {step, candidates_[step][group.choice.value_or(0)]};
    }
  }
  return load_kernels(std::move(kernels), job_);
}

void Tuner::measure(const ResidentPlan& plan, const Shape& symbols, const Launch& launch) {
  std::vector<Group*> open;
  for (Group& group : groups_) {
    if (!group.choice) open.push_back(&group);
  }
  if (open.empty()) return;
  KernelSet kernels = best_known();
  const auto trial_of = [&](const std::vector<int>& steps) {
    Trial trial;
    for (const int step : steps) {
      if (kernels[step].binary) trial.kernels.push_back(kernels[step]);
    }
    if (!trial.kernels.empty())
      trial.replay = job_.platform.prepare(plan, trial.kernels)(symbols, launch);
    return trial;
  };

  std::vector<std::size_t> entrants;
  entrants.reserve(open.size());
  for (const Group* group : open) entrants.push_back(candidates_[group->steps.front()].size());
  share_budget(entrants, groups_.size(), [&](std::size_t i) {
    const std::vector<int>& steps = open[i]->steps;
    std::vector<int> visits(kVisits);
    for (std::size_t visit = 0; visit < kVisits; ++visit)
      visits[visit] = steps[visit % steps.size()];
    const Trial trial = trial_of(visits);
    for (int run = 0; run < kUntimedRuns; ++run) trial.replay->run(launch);
    launch.queue.record()->wait();
    return seconds_of(trial, launch) * static_cast<double>(steps.size());
  });
  KernelSet untried;
  for (std::size_t i = 0; i < open.size(); ++i) {
    const std::span all(candidates_[open[i]->steps.front()]);
    for (const Kernel& kernel : all.first(entrants[i])) untried.push_back({0, kernel});
  }
  untried = load_kernels(std::move(untried), job_);

  auto loaded = untried.begin();
  for (std::size_t i = 0; i < open.size(); ++i) {
    Group& group = *open[i];
    const auto use = [&](std::size_t choice) {
      for (const int step : group.steps) {
        kernels[step] = {step, candidates_[step][choice], loaded[choice].binary};
        kernels[step].kernel.source.clear();
      }
    };
    std::size_t best = 0;
    if (entrants[i] > 1) {
      // Attention's time depends on what its spans hold, so the steps before it run first.
      std::vector<int> before(group.steps.front());
      std::iota(before.begin(), before.end(), 0);
      const Trial prefix = trial_of(before);
      if (prefix.replay) prefix.replay->run(launch);

      std::deque<Trial> trials;
      for (std::size_t choice = 0; choice < entrants[i]; ++choice) {
        use(choice);
        trials.push_back(trial_of(steps_around(group.steps, std::ssize(kernels))));
      }
      best = quickest(trials, launch);
    }
    group.choice = best;
    write_cached(group.key, std::to_string(best));
    use(best);
    loaded += static_cast<std::ptrdiff_t>(entrants[i]);
  }
}

}  // namespace roost::gpu
