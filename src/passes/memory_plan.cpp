#include "passes/memory_plan.h"

#include <algorithm>
#include <map>
#include <memory_resource>

#include "graph/polynomial.h"

namespace roost {
namespace {

constexpr std::int64_t kAlignment = 256;

// With no bytes yet.
std::vector<Lifetime> lifetimes_of(const Schedule& schedule) {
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
  for (int slot = 0; slot < std::ssize(lifetimes); ++slot) lifetimes[slot].slot = slot;
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.first < 0; });
  return lifetimes;
}

using Range = std::pair<std::int64_t, std::int64_t>;

// Keeps the ranges in order, and joins those that touch.
void unite(std::pmr::vector<Range>& ranges, Range range) {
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
  explicit TakenRanges(int steps)
      : steps_(steps), starting_(2 * steps, &memory_), spanning_(2 * steps, &memory_) {}

  void add(const Lifetime& lifetime, const Range& range) {
    visit_above(lifetime.first, [&](int node) { unite(starting_[node], range); });
    visit_covering(lifetime, [&](int node) { unite(spanning_[node], range); });
  }

  // What is live at its first step, and what starts within it.
  void find(const Lifetime& lifetime, std::vector<Range>& found) const {
    found.clear();
    const auto take = [&](const std::pmr::vector<Range>& ranges) {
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
  std::pmr::monotonic_buffer_resource memory_;
  // Segment trees over the steps, with the leaves last.
  std::pmr::vector<std::pmr::vector<Range>> starting_;
  std::pmr::vector<std::pmr::vector<Range>> spanning_;
};

}  // namespace

MemoryPlanner::MemoryPlanner(const Schedule& schedule)
    : steps_(static_cast<int>(schedule.steps.size())) {
  std::map<int, std::size_t> distinct;
  for (const Lifetime& lifetime : lifetimes_of(schedule)) {
    const Slot& slot = schedule.slots[lifetime.slot];
    const int bytes =
        table_.add_product(static_cast<std::int64_t>(size_of(slot.dtype)), slot.shape);
    const auto [found, is_new] = distinct.try_emplace(bytes, sizes_.size());
    if (is_new) sizes_.push_back(bytes);
    temporaries_.push_back({lifetime, found->second});
  }
}

Shape MemoryPlanner::sizes(std::span<const std::int64_t> symbols) const {
  const Shape values = table_.evaluate(symbols);
  Shape sizes;
  sizes.reserve(sizes_.size());
  for (const int position : sizes_) {
    sizes.push_back(checked_add(values[position], kAlignment - 1) / kAlignment * kAlignment);
  }
  return sizes;
}

// The largest goes first, each into the lowest gap that is free for its whole life.
MemoryPlan MemoryPlanner::plan(std::span<const std::int64_t> sizes) const {
  MemoryPlan plan;
  plan.lifetimes.reserve(temporaries_.size());
  for (const auto& [lifetime, size] : temporaries_) {
    plan.lifetimes.emplace_back(lifetime).bytes = sizes[size];
  }
  std::ranges::stable_sort(plan.lifetimes, std::greater(), &Lifetime::bytes);

  TakenRanges ranges(steps_);
  std::vector<std::int64_t> growth_at(steps_ + 1);
  std::vector<Range> taken;
  for (Lifetime& lifetime : plan.lifetimes) {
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
    lifetime.offset = offset;
    plan.arena_bytes = std::max(plan.arena_bytes, end);
  }
  std::int64_t live = 0;
  for (const std::int64_t growth : growth_at) {
    plan.peak_bytes = std::max(plan.peak_bytes, live += growth);
  }
  return plan;
}

}  // namespace roost
