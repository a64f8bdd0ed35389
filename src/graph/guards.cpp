#include "graph/guards.h"

#include <algorithm>

#include "roost/error.h"

namespace roost {
namespace {

// Models write "to the end" as a bound near the limits of int64, which no size reaches and which
// would overflow a difference.
bool is_unbounded(const Dim& dim) {
  constexpr std::int64_t kLimit = std::int64_t{1} << 61;
  return dim.is_constant() && (dim.hint() > kLimit || dim.hint() < -kLimit);
}

bool hints_decide(const Dim& a, const Dim& b) {
  return (a.is_constant() && b.is_constant()) || is_unbounded(a) || is_unbounded(b);
}

}  // namespace

Dim Guards::add_symbol(std::int64_t hint) {
  const Dim symbol = Dim::symbol(static_cast<int>(hints_.size()), hint);
  hints_.push_back(hint);
  symbols_.push_back({guards_.size()});
  resolved_.push_back(hint == 0 ? Dim(0) : symbol);
  record(symbol, hint == 0 ? Relation::zero : Relation::non_zero);
  return resolved_.back();
}

bool Guards::equal(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (hints_decide(a, b)) return false;
  const Dim x = resolve(a);
  const Dim y = resolve(b);
  const Dim difference = x - y;
  if (difference.hint() != 0) {
    if (!(difference - 1).always_non_negative() && !(-difference - 1).always_non_negative()) {
      record(difference, Relation::non_zero);
    }
    return false;
  }
  if (difference != 0) {
    record(difference, Relation::zero);
    std::vector<int> symbols;
    difference.collect_symbols(symbols);
    std::sort(symbols.rbegin(), symbols.rend());
    for (const int symbol : symbols) {
      const Dim unknown = resolved_[symbol];
      if (merge(unknown, unknown - difference) || merge(unknown, unknown + difference)) break;
    }
  }
  return true;
}

bool Guards::merge(const Dim& symbol, const Dim& value) {
  const int index = symbol.as_symbol().value();
  std::vector<int> used;
  value.collect_symbols(used);
  if (std::find(used.begin(), used.end(), index) != used.end()) return false;
  // A value that may be less than 1 would hide that the symbol is not.
  if (!(value - 1).always_non_negative()) return false;
  // The equality now implies it, and a decoder would check scores of these on every step.
  // An equality with a later symbol is checked too late for what that symbol is derived from.
  if (std::ranges::all_of(used, [&](int other) { return other < index; })) {
    guards_[symbols_[index].guard].needs = 0;
  }
  resolved_[index] = value;
  ++merge_count_;
  return true;
}

// An entry is brought up to date only when it is read, so a merge costs the same however many
// symbols there are. A chain of merges may be too long to follow by recursion.
Dim Guards::resolve(const Dim& dim) {
  const auto is_current = [&](int symbol) {
    return symbols_[symbol].resolved_at == merge_count_ || resolved_[symbol].as_symbol() == symbol;
  };
  std::vector<int> pending;
  dim.collect_symbols(pending);
  while (!pending.empty()) {
    const int symbol = pending.back();
    if (is_current(symbol)) {
      pending.pop_back();
      continue;
    }
    const auto waiting = std::ssize(pending);
    resolved_[symbol].collect_symbols(pending);
    if (std::all_of(pending.begin() + waiting, pending.end(), is_current)) {
      resolved_[symbol] = resolved_[symbol].substitute(resolved_);
      symbols_[symbol].resolved_at = merge_count_;
    }
  }
  return dim.substitute(resolved_);
}

bool Guards::less(const Dim& a, const Dim& b) {
  const bool answer = a.hint() < b.hint();
  if (hints_decide(a, b)) return answer;
  const Dim slack = resolve(answer ? b - a - 1 : a - b);
  if (!slack.always_non_negative()) record(slack, Relation::non_negative);
  return answer;
}

std::int64_t Guards::fix(const Dim& dim) {
  equal(dim, dim.hint());
  return dim.hint();
}

bool Guards::can_assume_less_equal(const Dim& a, const Dim& b) {
  if (a.hint() > b.hint()) return false;
  const Dim slack = resolve(b - a);
  if (slack.always_non_negative()) return true;
  std::vector<int> symbols;
  slack.collect_symbols(symbols);
  if (std::any_of(symbols.begin(), symbols.end(), [&](int s) { return hints_[s] == 1; })) {
    return false;
  }
  record(slack, Relation::non_negative);
  return true;
}

void Guards::record(const Dim& value, Relation relation) {
  Guard guard{value, relation};
  if (!recorded_.insert(describe(guard)).second) return;
  std::vector<int> used = {0};
  value.collect_symbols(used);
  guard.needs = static_cast<std::size_t>(std::ranges::max(used)) + 1;
  guards_.push_back(std::move(guard));
}

bool Guards::hold(std::span<const std::int64_t> symbols, std::size_t checked) const try {
  return std::all_of(guards_.begin(), guards_.end(), [&](const Guard& guard) {
    if (guard.needs <= checked || guard.needs > symbols.size()) return true;
    const std::int64_t value = guard.value.evaluate(symbols);
    if (guard.relation == Relation::non_negative) return value >= 0;
    return (value == 0) == (guard.relation == Relation::zero);
  });
} catch (const Error&) {
  return false;  // The arithmetic broke down; compiling for this feed will say where.
}

std::string Guards::describe(const Guard& guard) {
  switch (guard.relation) {
    case Relation::zero: return to_string(guard.value) + " == 0";
    case Relation::non_zero: return to_string(guard.value) + " != 0";
    default: return to_string(guard.value) + " >= 0";
  }
}

std::vector<std::string> Guards::describe() const {
  std::vector<std::string> lines;
  lines.reserve(guards_.size());
  for (const Guard& guard : guards_) {
    if (guard.needs != 0) lines.push_back(describe(guard));
  }
  return lines;
}

}  // namespace roost
