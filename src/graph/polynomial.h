// The normal form behind Dim.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/dim.h"

namespace roost {

/// A symbol, or a quotient that does not divide exactly.
struct Atom {
  int symbol = -1;
  Dim numerator;
  Dim denominator;
  std::int64_t hint = 0;

  bool is_symbol() const { return symbol >= 0; }
};

struct Term {
  std::int64_t coefficient = 0;
  /// Sorted.
  std::vector<Atom> factors;
};

/// Terms with distinct factors and non-zero coefficients, the highest degree first.
struct Polynomial {
  std::vector<Term> terms;
};

/// Total orders, by the sign of the result. The one on factors is kept by multiplication, which
/// long division relies on.
int compare(const Atom& a, const Atom& b);
int compare(const std::vector<Atom>& a, const std::vector<Atom>& b);
int compare(const Polynomial& a, const Polynomial& b);

/// Sorts and merges the terms.
Polynomial normalized(std::vector<Term> terms);

[[noreturn]] void fail_overflow(std::int64_t a, char operation, std::int64_t b);

// Inline, because a decoder's step checks hundreds of guards.
inline std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_overflow(a, '+', b);
  return sum;
}
inline std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_overflow(a, '*', b);
  return result;
}
std::int64_t checked_floor_div(std::int64_t a, std::int64_t b);

}  // namespace roost
