#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "roost/tensor.h"

namespace roost {

struct Polynomial;

/// An integer that may depend on symbols, one for each dynamic input axis. Every symbol is at
/// least 1, and has a hint: its value in the feed being compiled for.
///
/// A Dim is a polynomial in normal form, so `==` means "equal for every feed". To branch on
/// anything else, ask Guards, which records what was assumed.
class Dim {
 public:
  Dim(std::int64_t value = 0) : hint_(value) {}  // NOLINT(google-explicit-constructor)
  explicit Dim(Polynomial polynomial);
  static Dim symbol(int index, std::int64_t hint);

  bool is_constant() const { return polynomial_ == nullptr; }
  /// The value for the feed being compiled for. It may guide a choice between right answers.
  std::int64_t hint() const { return hint_; }
  /// The index, if this is one bare symbol.
  std::optional<int> as_symbol() const;
  /// Adds the indices of the symbols in it, with repeats.
  void collect_symbols(std::vector<int>& indices) const;

  std::int64_t evaluate(std::span<const std::int64_t> symbols) const;
  Dim substitute(std::span<const Dim> symbols) const;

  bool always_non_negative() const;
  bool always_multiple_of(std::int64_t factor) const;

  Polynomial polynomial() const;
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  std::int64_t hint_;
  std::shared_ptr<const Polynomial> polynomial_;
};
using Dims = std::vector<Dim>;

/// These raise an Error on overflow and on division by zero.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim floor_div(const Dim& a, const Dim& b);
/// For a positive `b`.
Dim ceil_div(const Dim& a, const Dim& b);
/// The quotient, if `b` divides `a` for every feed.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);

Dim sum_of(std::span<const Dim> dims);
Dim element_count(std::span<const Dim> dims);
Dims to_dims(const Shape& shape);
Shape hints(std::span<const Dim> dims);
Shape evaluate(std::span<const Dim> dims, std::span<const std::int64_t> symbols);
Dims substitute(std::span<const Dim> dims, std::span<const Dim> symbols);

/// "2*s0 + 1", and "[s0, 3]".
std::string to_string(const Dim& dim);
std::string to_string(const Dims& dims);

}  // namespace roost
