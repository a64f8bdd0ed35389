#include "passes/memory_plan.h"

#include <algorithm>

#include "graph/polynomial.h"

namespace roost {
namespace {

constexpr std::int64_t kAlignment = 256;

struct Lifetime {
  int slot = 0;
  std::int64_t bytes = 0;
  int first = -1;
  int last = -1;
};

std::vector<Lifetime> lifetimes_of(const Schedule& schedule,
                                   std::span<const std::int64_t> symbols) {
  std::vector<Lifetime> lifetimes(schedule.slots.size());
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    for (const int slot : step.slots_read()) lifetimes[slot].last = index;
    const Slot& output = schedule.slots[step.output];
    if (output.kind != Slot::Kind::temporary) continue;
    const std::int64_t bytes = checked_add(output.bytes().evaluate(symbols), kAlignment - 1);
    lifetimes[step.output] = {step.output, bytes / kAlignment * kAlignment, index, index};
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.first < 0; });
  return lifetimes;
}

}  // namespace

// The largest goes first, each into the lowest gap that is free for its whole life.
MemoryPlan plan_memory(const Schedule& schedule, std::span<const std::int64_t> symbols) {
  std::vector<Lifetime> lifetimes = lifetimes_of(schedule, symbols);
  std::stable_sort(lifetimes.begin(), lifetimes.end(),
                   [](const Lifetime& a, const Lifetime& b) { return a.bytes > b.bytes; });

  MemoryPlan plan{.offsets = std::vector<std::int64_t>(schedule.slots.size())};
  using Range = std::pair<std::int64_t, std::int64_t>;
  std::vector<std::vector<Range>> taken_at(schedule.steps.size());
  std::vector<std::int64_t> live_at(schedule.steps.size());
  std::vector<Range> taken;
  for (const Lifetime& lifetime : lifetimes) {
    taken.clear();
    for (int step = lifetime.first; step <= lifetime.last; ++step) {
      taken.insert(taken.end(), taken_at[step].begin(), taken_at[step].end());
    }
    std::sort(taken.begin(), taken.end());
    std::int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin - offset >= lifetime.bytes) break;
      offset = std::max(offset, end);
    }
    const std::int64_t end = checked_add(offset, lifetime.bytes);
    for (int step = lifetime.first; step <= lifetime.last; ++step) {
      taken_at[step].emplace_back(offset, end);
      plan.peak_bytes = std::max(plan.peak_bytes, live_at[step] += lifetime.bytes);
    }
    plan.offsets[lifetime.slot] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, end);
  }
  return plan;
}

}  // namespace roost
