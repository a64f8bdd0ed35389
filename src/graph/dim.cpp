#include "graph/dim.h"

#include <algorithm>
#include <numeric>

#include "graph/polynomial.h"
#include "tensor/fail.h"

namespace roost {
namespace {

// Each node can double the length of a size's formula, and with it the cost of every use.
constexpr std::size_t kLongestFormula = 1U << 14U;

void check_length(std::size_t length) {
  if (length > kLongestFormula) fail("the formula for a size has over {} parts", kLongestFormula);
}

bool atom_less(const Atom& a, const Atom& b) { return compare(a, b) < 0; }

bool same_atom(const Atom& a, const Atom& b) {
  return a.symbol == b.symbol && a.numerator == b.numerator && a.denominator == b.denominator;
}

bool same_term(const Term& a, const Term& b) {
  return a.coefficient == b.coefficient && std::ranges::equal(a.factors, b.factors, same_atom);
}

Dim from_term(Term term) { return Dim(normalized({std::move(term)})); }

template <class AtomValue>
std::int64_t sum_of_terms(const Polynomial& polynomial, const AtomValue& value_of) {
  std::int64_t sum = 0;
  for (const Term& term : polynomial.terms) {
    std::int64_t value = term.coefficient;
    for (const Atom& atom : term.factors) value = checked_multiply(value, value_of(atom));
    sum = checked_add(sum, value);
  }
  return sum;
}

Dim quotient_atom(const Dim& numerator, const Dim& denominator) {
  return from_term({1,
                    {Atom{.numerator = numerator,
                          .denominator = denominator,
                          .hint = checked_floor_div(numerator.hint(), denominator.hint())}}});
}

// Takes out what divides, so that the many spellings of a strided size meet in one form.
Dim divide_by_constant(const Dim& a, std::int64_t divisor) {
  std::vector<Term> whole;
  std::vector<Term> rest;
  std::int64_t common = divisor;
  std::int64_t remainder = 0;
  for (const Term& term : a.polynomial().terms) {
    if (term.factors.empty()) {
      whole.push_back({checked_floor_div(term.coefficient, divisor), {}});
      remainder = term.coefficient % divisor;
      if (remainder < 0) remainder += divisor;
    } else if (term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.factors});
    } else {
      rest.push_back(term);
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  Dim result(normalized(std::move(whole)));
  if (rest.empty()) return result;
  for (Term& term : rest) term.coefficient /= common;
  divisor /= common;
  remainder /= common;
  const Term& first = rest.front();
  if (rest.size() == 1 && first.coefficient == 1 && first.factors.size() == 1) {
    const Atom& inner = first.factors.front();
    if (!inner.is_symbol() && inner.denominator.is_constant()) {
      return result + floor_div(inner.numerator + inner.denominator * remainder,
                                inner.denominator * divisor);
    }
  }
  return result + quotient_atom(Dim(normalized(std::move(rest))) + remainder, divisor);
}

std::string atom_text(const Atom& atom) {
  if (atom.is_symbol()) return fmt::format("s{}", atom.symbol);
  const auto operand = [](const Dim& dim) {
    return dim.is_constant() || dim.as_symbol() ? to_string(dim) : "(" + to_string(dim) + ")";
  };
  return fmt::format("({}/{})", operand(atom.numerator), operand(atom.denominator));
}

}  // namespace

Dim::Dim(Polynomial polynomial)
    : hint_(sum_of_terms(polynomial, [](const Atom& atom) { return atom.hint; })) {
  if (!polynomial.terms.empty() && !polynomial.terms.front().factors.empty()) {
    const auto length_of = [](const auto& self, const Polynomial& formula) -> std::size_t {
      std::size_t length = 0;
      for (const Term& term : formula.terms) {
        length += term.factors.size();
        for (const Atom& atom : term.factors) {
          for (const Dim* inner : {&atom.numerator, &atom.denominator}) {
            if (!inner->is_constant()) length += self(self, *inner->polynomial_);
          }
        }
      }
      return length;
    };
    check_length(length_of(length_of, polynomial));
    polynomial_ = std::make_shared<const Polynomial>(std::move(polynomial));
  }
}

Dim Dim::symbol(int index, std::int64_t hint) {
  return from_term({1, {Atom{.symbol = index, .hint = hint}}});
}

Polynomial Dim::polynomial() const {
  if (polynomial_) return *polynomial_;
  return hint_ == 0 ? Polynomial{} : Polynomial{{Term{hint_, {}}}};
}

std::optional<int> Dim::as_symbol() const {
  if (is_constant() || polynomial_->terms.size() != 1) return std::nullopt;
  const Term& term = polynomial_->terms.front();
  if (term.coefficient != 1 || term.factors.size() != 1 || !term.factors.front().is_symbol()) {
    return std::nullopt;
  }
  return term.factors.front().symbol;
}

void Dim::collect_symbols(std::vector<int>& indices) const {
  if (is_constant()) return;
  for (const Term& term : polynomial_->terms) {
    for (const Atom& atom : term.factors) {
      if (atom.is_symbol()) indices.push_back(atom.symbol);
      atom.numerator.collect_symbols(indices);
      atom.denominator.collect_symbols(indices);
    }
  }
}

std::int64_t Dim::evaluate(std::span<const std::int64_t> symbols) const {
  if (is_constant()) return hint_;
  return sum_of_terms(*polynomial_, [&](const Atom& atom) {
    if (atom.is_symbol()) return symbols[atom.symbol];
    return checked_floor_div(atom.numerator.evaluate(symbols), atom.denominator.evaluate(symbols));
  });
}

Dim Dim::substitute(std::span<const Dim> symbols) const {
  if (is_constant()) return *this;
  if (const std::optional<int> symbol = as_symbol()) return symbols[*symbol];
  std::vector<Term> terms;
  for (const Term& term : polynomial_->terms) {
    Dim value = term.coefficient;
    for (const Atom& atom : term.factors) {
      value = value * (atom.is_symbol() ? symbols[atom.symbol]
                                        : floor_div(atom.numerator.substitute(symbols),
                                                    atom.denominator.substitute(symbols)));
    }
    for (Term& part : value.polynomial().terms) terms.push_back(std::move(part));
  }
  return Dim(normalized(std::move(terms)));
}

bool Dim::always_non_negative() const {
  if (is_constant()) return hint_ >= 0;
  // Such a polynomial grows with each atom, so it is least where they all are.
  for (const Term& term : polynomial_->terms) {
    if (!term.factors.empty() && term.coefficient < 0) return false;
    for (const Atom& atom : term.factors) {
      if (!atom.numerator.always_non_negative() || !atom.denominator.always_non_negative()) {
        return false;
      }
    }
  }
  const auto least = [](const auto& self, const Dim& dim) -> std::int64_t {
    if (dim.is_constant()) return dim.hint_;
    return sum_of_terms(*dim.polynomial_, [&](const Atom& atom) -> std::int64_t {
      if (atom.is_symbol()) return 1;
      if (!atom.denominator.is_constant()) return 0;
      return checked_floor_div(self(self, atom.numerator), atom.denominator.hint_);
    });
  };
  return least(least, *this) >= 0;
}

bool Dim::always_multiple_of(std::int64_t factor) const {
  if (is_constant()) return hint_ % factor == 0;
  return std::all_of(polynomial_->terms.begin(), polynomial_->terms.end(),
                     [&](const Term& term) { return term.coefficient % factor == 0; });
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.hint_ != b.hint_) return false;
  if (a.polynomial_ == b.polynomial_) return true;
  return a.polynomial_ && b.polynomial_ &&
         std::ranges::equal(a.polynomial_->terms, b.polynomial_->terms, same_term);
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.hint(), b.hint());
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms = a.polynomial().terms;
  for (Term& term : b.polynomial().terms) terms.push_back(std::move(term));
  return Dim(normalized(std::move(terms)));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.hint(), b.hint());
  if (a == 1) return b;
  if (b == 1) return a;
  if (a == 0 || b == 0) return 0;
  if (a.is_constant()) return b * a;
  if (b.is_constant()) {
    // The terms keep their order.
    Polynomial scaled = a.polynomial();
    for (Term& term : scaled.terms) term.coefficient = checked_multiply(term.coefficient, b.hint());
    return Dim(std::move(scaled));
  }
  const Polynomial left = a.polynomial();
  const Polynomial right = b.polynomial();
  check_length(left.terms.size() * right.terms.size());
  std::vector<Term> terms;
  for (const Term& x : left.terms) {
    for (const Term& y : right.terms) {
      Term& term = terms.emplace_back(Term{checked_multiply(x.coefficient, y.coefficient), {}});
      term.factors.reserve(x.factors.size() + y.factors.size());
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), atom_less);
    }
  }
  return Dim(normalized(std::move(terms)));
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 1) return a;
  if (b == -1) return -a;
  if (b.hint() == 0 || (b.hint() != -1 && a.hint() % b.hint() != 0)) return std::nullopt;
  if (a.is_constant() && b.is_constant()) return a.hint() / b.hint();
  const Term divisor = b.polynomial().terms.front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Term top = rest.polynomial().terms.front();
    const std::int64_t factor = checked_floor_div(top.coefficient, divisor.coefficient);
    if (checked_multiply(factor, divisor.coefficient) != top.coefficient ||
        !std::includes(top.factors.begin(), top.factors.end(), divisor.factors.begin(),
                       divisor.factors.end(), atom_less)) {
      return std::nullopt;
    }
    Term term{factor, {}};
    std::set_difference(top.factors.begin(), top.factors.end(), divisor.factors.begin(),
                        divisor.factors.end(), std::back_inserter(term.factors), atom_less);
    const Dim part = from_term(std::move(term));
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  const std::int64_t hint = checked_floor_div(a.hint(), b.hint());
  if (a.is_constant() && b.is_constant()) return hint;
  if (b.is_constant()) {
    return b.hint() > 0 ? divide_by_constant(a, b.hint()) : floor_div(-a, -b);
  }
  const std::optional<Dim> exact = exact_div(a, b);
  return exact ? *exact : quotient_atom(a, b);
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a - 1, b) + 1; }

Dim sum_of(std::span<const Dim> dims) {
  if (dims.size() <= 1) return dims.empty() ? 0 : dims.front();
  // By halves, since each addition copies both polynomials.
  const std::size_t half = dims.size() / 2;
  return sum_of(dims.first(half)) + sum_of(dims.subspan(half));
}

Dim element_count(std::span<const Dim> dims) {
  Dim numbers = 1;
  Dim symbols = 1;
  for (const Dim& dim : dims) {
    Dim& part = dim.is_constant() ? numbers : symbols;
    part = part * dim;
  }
  return symbols * numbers;
}

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

Shape hints(std::span<const Dim> dims) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim& dim : dims) shape.push_back(dim.hint());
  return shape;
}

Shape evaluate(std::span<const Dim> dims, std::span<const std::int64_t> symbols) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Dim& dim : dims) shape.push_back(dim.evaluate(symbols));
  return shape;
}

Dims substitute(std::span<const Dim> dims, std::span<const Dim> symbols) {
  Dims result;
  for (const Dim& dim : dims) result.push_back(dim.substitute(symbols));
  return result;
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.hint());
  std::string text;
  for (const Term& term : dim.polynomial().terms) {
    const bool negative = term.coefficient < 0;
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    std::string factors = std::to_string(term.coefficient).substr(negative ? 1 : 0);
    if (factors == "1" && !term.factors.empty()) factors.clear();
    for (const Atom& atom : term.factors) factors += (factors.empty() ? "" : "*") + atom_text(atom);
    text += factors;
  }
  return text;
}

std::string to_string(const Dims& dims) {
  std::string text;
  for (const Dim& dim : dims) text += (text.empty() ? "" : ", ") + to_string(dim);
  return "[" + text + "]";
}

}  // namespace roost
