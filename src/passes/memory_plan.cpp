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
  const auto use = [&](int slot, int first, int last) {
    if (slot < 0 || schedule.slots[slot].kind != Slot::Kind::temporary) return;
    Lifetime& lifetime = lifetimes[slot];
    lifetime.first = lifetime.first < 0 ? first : std::min(lifetime.first, first);
    lifetime.last = std::max(lifetime.last, last);
  };
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    for (const int slot : step.slots_read()) lifetimes[slot].last = index;
    use(step.output, index, index);
  }
  for (const StepLoop& loop : schedule.loops) {
    const auto use_throughout = [&](int slot) { use(slot, loop.first_step, loop.end_step - 1); };
    for (const StepLoop::Moving& moving : loop.moving) {
      for (const int slot : {moving.base, moving.spare, moving.initial}) use_throughout(slot);
    }
    for (int index = loop.first_step; index < loop.end_step; ++index) {
      for (const int slot : schedule.steps[index].slots_read()) {
        if (lifetimes[slot].first < loop.first_step) use_throughout(slot);
      }
    }
  }
  for (int slot = 0; slot < std::ssize(lifetimes); ++slot) {
    if (lifetimes[slot].first < 0) continue;
    const std::int64_t bytes = checked_add(bytes_of(schedule.slots[slot], symbols), kAlignment - 1);
    lifetimes[slot].slot = slot;
    lifetimes[slot].bytes = bytes / kAlignment * kAlignment;
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.first < 0; });
  return lifetimes;
}

using Range = std::pair<std::int64_t, std::int64_t>;

// Keeps the ranges in order, and joins those that touch.
void unite(std::vector<Range>& ranges, Range range) {
  const auto first = std::partition_point(
      ranges.begin(), ranges.end(), [&](const Range& other) { return other.second < range.first; });
  auto last = first;
  for (; last != ranges.end() && last->first <= range.second; ++last) {
    range = {std::min(range.first, last->first), std::max(range.second, last->second)};
  }
  ranges.insert(ranges.erase(first, last), range);
}

// Finds the memory that is taken during a lifetime. Thousands of values may be live at once, but
// they lie side by side, so they come as a few ranges.
class TakenRanges {
 public:
  explicit TakenRanges(int steps) : steps_(steps), starting_(2 * steps), spanning_(2 * steps) {}

  void add(const Lifetime& lifetime, const Range& range) {
    visit_above(lifetime.first, [&](int node) { unite(starting_[node], range); });
    visit_covering(lifetime, [&](int node) { unite(spanning_[node], range); });
  }

  // What is live at its first step, and what starts within it.
  void find(const Lifetime& lifetime, std::vector<Range>& found) const {
    found.clear();
    const auto take = [&](const std::vector<Range>& ranges) {
      found.insert(found.end(), ranges.begin(), ranges.end());
    };
    visit_above(lifetime.first, [&](int node) { take(spanning_[node]); });
    visit_covering(lifetime, [&](int node) { take(starting_[node]); });
  }

 private:
  template <class Visit>
  void visit_above(int step, const Visit& visit) const {
    for (int node = steps_ + step; node > 0; node /= 2) visit(node);
  }

  template <class Visit>
  void visit_covering(const Lifetime& lifetime, const Visit& visit) const {
    for (int low = steps_ + lifetime.first, end = steps_ + lifetime.last + 1; low < end;
         low /= 2, end /= 2) {
      if (low % 2 == 1) visit(low++);
      if (end % 2 == 1) visit(--end);
    }
  }

  int steps_;
  // Segment trees over the steps, with the leaves last.
  std::vector<std::vector<Range>> starting_;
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
  std::vector<std::int64_t> growth_at(schedule.steps.size() + 1);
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
    growth_at[lifetime.first] += lifetime.bytes;
    growth_at[lifetime.last + 1] -= lifetime.bytes;
    plan.offsets[lifetime.slot] = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, end);
  }
  std::int64_t live = 0;
  for (const std::int64_t growth : growth_at) {
    plan.peak_bytes = std::max(plan.peak_bytes, live += growth);
  }
  plan.lifetimes = std::move(lifetimes);
  return plan;
}

}  // namespace roost
