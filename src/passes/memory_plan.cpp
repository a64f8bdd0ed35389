#include "passes/memory_plan.h"

#include <algorithm>

#include "graph/polynomial.h"

namespace roost {
namespace {

constexpr std::int64_t kAlignment = 256;

// Slot::bytes multiplies polynomials, which is too slow for each new shape.
std::int64_t bytes_of(const Slot& slot, std::span<const std::int64_t> symbols) {
  auto bytes = static_cast<std::int64_t>(size_of(slot.dtype));
  for (const Dim& dim : slot.shape) bytes = checked_multiply(bytes, dim.evaluate(symbols));
  return bytes;
}

std::vector<Lifetime> lifetimes_of(const Schedule& schedule,
                                   std::span<const std::int64_t> symbols) {
  std::vector<Lifetime> lifetimes(schedule.slots.size());
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    for (const int slot : step.slots_read()) lifetimes[slot].last = index;
    const Slot& output = schedule.slots[step.output];
    if (output.kind != Slot::Kind::temporary) continue;
    const std::int64_t bytes = checked_add(bytes_of(output, symbols), kAlignment - 1);
    Lifetime& lifetime = lifetimes[step.output];
    lifetime = {step.output, bytes / kAlignment * kAlignment,
                lifetime.first < 0 ? index : lifetime.first, index};
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.first < 0; });
  return lifetimes;
}

using Range = std::pair<std::int64_t, std::int64_t>;

// Finds the ranges that are taken during a lifetime, each of them once.
class TakenRanges {
 public:
  explicit TakenRanges(int steps) : steps_(steps), starting_at_(steps), spanning_(2 * steps) {}

  void add(const Lifetime& lifetime, const Range& range) {
    starting_at_[lifetime.first].push_back(range);
    for (int low = steps_ + lifetime.first, end = steps_ + lifetime.last + 1; low < end;
         low /= 2, end /= 2) {
      if (low % 2 == 1) spanning_[low++].push_back(range);
      if (end % 2 == 1) spanning_[--end].push_back(range);
    }
  }

  // Those that are live at its first step, and those that start later within it.
  void find(const Lifetime& lifetime, std::vector<Range>& found) const {
    found.clear();
    for (int node = steps_ + lifetime.first; node > 0; node /= 2) {
      found.insert(found.end(), spanning_[node].begin(), spanning_[node].end());
    }
    for (int step = lifetime.first + 1; step <= lifetime.last; ++step) {
      found.insert(found.end(), starting_at_[step].begin(), starting_at_[step].end());
    }
  }

 private:
  int steps_;
  std::vector<std::vector<Range>> starting_at_;
  // A segment tree over the steps, with the leaves last.
  std::vector<std::vector<Range>> spanning_;
};

}  // namespace

// The largest goes first, each into the lowest gap that is free for its whole life.
MemoryPlan plan_memory(const Schedule& schedule, std::span<const std::int64_t> symbols) {
  std::vector<Lifetime> lifetimes = lifetimes_of(schedule, symbols);
  std::stable_sort(lifetimes.begin(), lifetimes.end(),
                   [](const Lifetime& a, const Lifetime& b) { return a.bytes > b.bytes; });

  MemoryPlan plan{.offsets = std::vector<std::int64_t>(schedule.slots.size())};
  TakenRanges ranges(static_cast<int>(schedule.steps.size()));
  std::vector<std::int64_t> live_at(schedule.steps.size());
  std::vector<Range> taken;
  for (const Lifetime& lifetime : lifetimes) {
    ranges.find(lifetime, taken);
    std::sort(taken.begin(), taken.end());
    std::int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin - offset >= lifetime.bytes) break;
      offset = std::max(offset, end);
    }
    const std::int64_t end = checked_add(offset, lifetime.bytes);
    ranges.add(lifetime, {offset, end});
    for (int step = lifetime.first; step <= lifetime.last; ++step) {
      plan.peak_bytes = std::max(plan.peak_bytes, live_at[step] += lifetime.bytes);
    }
    plan.offsets[lifetime.slot] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, end);
  }
  plan.lifetimes = std::move(lifetimes);
  return plan;
}

}  // namespace roost
