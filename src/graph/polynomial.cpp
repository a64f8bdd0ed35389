#include "graph/polynomial.h"

#include <algorithm>

#include "tensor/fail.h"

namespace roost {
namespace {

template <class T>
int order(T a, T b) {
  return static_cast<int>(a > b) - static_cast<int>(a < b);
}

}  // namespace

int compare(const Atom& a, const Atom& b) {
  if (a.is_symbol() || b.is_symbol()) return order(a.symbol, b.symbol);
  // Most are copies of one another, which `==` sees at once.
  if (a.numerator != b.numerator)
    return compare(a.numerator.polynomial(), b.numerator.polynomial());
  if (a.denominator == b.denominator) return 0;
  return compare(a.denominator.polynomial(), b.denominator.polynomial());
}

int compare(const std::vector<Atom>& a, const std::vector<Atom>& b) {
  if (a.size() != b.size()) return order(b.size(), a.size());
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const int result = compare(a[i], b[i]); result != 0) return result;
  }
  return 0;
}

int compare(const Polynomial& a, const Polynomial& b) {
  if (a.terms.size() != b.terms.size()) return order(a.terms.size(), b.terms.size());
  for (std::size_t i = 0; i < a.terms.size(); ++i) {
    const Term& x = a.terms[i];
    const Term& y = b.terms[i];
    if (x.coefficient != y.coefficient) return order(x.coefficient, y.coefficient);
    if (const int result = compare(x.factors, y.factors); result != 0) return result;
  }
  return 0;
}

Polynomial normalized(std::vector<Term> terms) {
  if (terms.size() == 1 && terms.front().coefficient != 0) return {std::move(terms)};
  const auto before = [](const Term& a, const Term& b) {
    return compare(a.factors, b.factors) < 0;
  };
  // A long sum is often in order already, as that of the lengths of many inputs is.
  if (!std::ranges::is_sorted(terms, before)) std::ranges::sort(terms, before);
  Polynomial result;
  for (Term& term : terms) {
    if (!result.terms.empty() && compare(result.terms.back().factors, term.factors) == 0) {
      std::int64_t& sum = result.terms.back().coefficient;
      sum = checked_add(sum, term.coefficient);
    } else {
      result.terms.push_back(std::move(term));
    }
  }
  std::erase_if(result.terms, [](const Term& term) { return term.coefficient == 0; });
  return result;
}

void fail_overflow(std::int64_t a, char operation, std::int64_t b) {
  fail("the size {} {} {} overflows", a, operation, b);
}

std::int64_t checked_floor_div(std::int64_t a, std::int64_t b) {
  if (b == 0) fail("the size {} is divided by zero", a);
  if (b == -1) return checked_multiply(a, -1);
  return a / b - static_cast<std::int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

}  // namespace roost
