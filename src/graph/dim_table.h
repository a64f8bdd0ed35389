#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "graph/dim.h"

namespace roost {

/// Many dims as one short program, in which each sum, product and quotient stands once.
///
/// A Dim is a tree, scattered over the heap. When a new size comes, the caches are cold, and to
/// walk a plan's thousands of dims would take longer than a small model's run.
class DimTable {
 public:
  /// These give a position in the result of `evaluate`.
  int add(const Dim& dim);
  int add_product(std::int64_t factor, std::span<const Dim> dims);

  /// Raises an Error where Dim::evaluate would.
  Shape evaluate(std::span<const std::int64_t> symbols) const;

 private:
  enum class Kind : std::uint8_t { constant, symbol, sum, product, quotient };
  struct Entry {
    Kind kind;
    /// A number, a symbol's index, or the positions of two operands.
    std::int64_t a;
    int b = 0;
    auto operator<=>(const Entry&) const = default;
  };

  int add(const Entry& entry);

  std::vector<Entry> entries_;
  std::map<Entry, int> positions_;
};

}  // namespace roost
