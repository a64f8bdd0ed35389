#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/dim.h"

namespace roost {

/// A plan's symbols, and what it assumes about them. Each question is answered symbolically if
/// it can be, else from the hints, and then the answer becomes a guard on later feeds.
class Guards {
 public:
  /// A size of 0 is fixed by a guard, which is what lets every symbol be at least 1.
  Dim add_symbol(std::int64_t hint);

  bool equal(const Dim& a, const Dim& b);
  bool less(const Dim& a, const Dim& b);
  bool less_equal(const Dim& a, const Dim& b) { return !less(b, a); }
  Dim min(const Dim& a, const Dim& b) { return less(b, a) ? b : a; }
  Dim max(const Dim& a, const Dim& b) { return less(a, b) ? b : a; }
  /// The dim's value. Each other value will need another plan.
  std::int64_t fix(const Dim& dim);

  /// Whether an optimisation may rely on a <= b. "No" assumes nothing, and is also the answer
  /// where "yes" would rest on a symbol being 1.
  bool can_assume_less_equal(const Dim& a, const Dim& b);

  /// The dim with merged symbols replaced. Symbols merge when `equal` finds them so.
  Dim resolve(const Dim& dim);
  int merge_count() const { return merge_count_; }

  const Shape& symbol_hints() const { return hints_; }
  /// Checks the guards that these symbols, which may be only the first few, are enough for. It
  /// skips those that the first `checked` were enough for.
  bool hold(std::span<const std::int64_t> symbols, std::size_t checked = 0) const;
  std::vector<std::string> describe() const;

 private:
  enum class Relation : std::uint8_t { zero, non_zero, non_negative };
  struct Guard {
    Dim value;
    Relation relation;
    /// One more than its highest symbol, or 0 once other guards imply it.
    std::size_t needs = 0;
  };
  struct Symbol {
    /// The position of the guard that says whether it is 0.
    std::size_t guard = 0;
    /// The merge count at which its entry in `resolved_` was last brought up to date.
    int resolved_at = 0;
  };

  static std::string describe(const Guard& guard);
  void record(const Dim& value, Relation relation);
  bool merge(const Dim& symbol, const Dim& value);

  Shape hints_;
  std::vector<Symbol> symbols_;
  Dims resolved_;
  std::vector<Guard> guards_;
  std::unordered_set<std::string> recorded_;
  int merge_count_ = 0;
};

}  // namespace roost
