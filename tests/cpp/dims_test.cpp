// Sizes as formulas, against the plain arithmetic that built them.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "graph/dim_table.h"

namespace roost::test {
namespace {

constexpr int kLargest = 12;

/// A formula of two symbols, and its value for each pair of sizes up to kLargest.
struct Formula {
  Dim dim;
  Shape values;
};

Shape symbols_at(std::int64_t pair) { return {pair / kLargest + 1, pair % kLargest + 1}; }

Formula random_formula(std::mt19937& engine, int depth) {
  const auto below = [&](int end) { return static_cast<std::int64_t>(engine() % end); };
  const auto formula = [](const Dim& dim, const auto& value_at) {
    Formula result{dim};
    for (int pair = 0; pair < kLargest * kLargest; ++pair) result.values.push_back(value_at(pair));
    return result;
  };
  if (depth == 0) {
    const int index = static_cast<int>(below(2));
    return formula(Dim::symbol(index, 5), [&](int i) { return symbols_at(i)[index]; });
  }
  const Formula a = random_formula(engine, depth - 1);
  const Formula b = random_formula(engine, static_cast<int>(below(depth)));
  const auto quotient = [](std::int64_t x, std::int64_t y) {
    return static_cast<std::int64_t>(std::floor(static_cast<double>(x) / static_cast<double>(y)));
  };
  const std::int64_t number = below(5) + 1;
  switch (below(5)) {
    case 0: return formula(a.dim + b.dim, [&](int i) { return a.values[i] + b.values[i]; });
    case 1: return formula(a.dim * b.dim, [&](int i) { return a.values[i] * b.values[i]; });
    case 2: return formula(a.dim + 3 - number, [&](int i) { return a.values[i] + 3 - number; });
    case 3:
      return formula(floor_div(a.dim, number),
                     [&](int i) { return quotient(a.values[i], number); });
    default:
      return formula(floor_div(a.dim, b.dim * b.dim + 1),
                     [&](int i) { return quotient(a.values[i], b.values[i] * b.values[i] + 1); });
  }
}

std::vector<Formula> random_formulas() {
  std::mt19937 engine(1);  // NOLINT(bugprone-random-generator-seed): tests are repeatable.
  std::vector<Formula> formulas(1000);
  for (Formula& formula : formulas) formula = random_formula(engine, 3);
  return formulas;
}

TEST(DimTable, GivesTheValueOfEachFormula) {
  const std::vector<Formula> formulas = random_formulas();
  DimTable table;
  std::vector<int> positions;
  positions.reserve(formulas.size());
  for (const Formula& formula : formulas) positions.push_back(table.add(formula.dim));
  for (int pair = 0; pair < kLargest * kLargest; ++pair) {
    const Shape values = table.evaluate(symbols_at(pair));
    for (std::size_t i = 0; i < formulas.size(); ++i) {
      ASSERT_EQ(values[positions[i]], formulas[i].values[pair]) << to_string(formulas[i].dim);
    }
  }
}

TEST(Dim, IsNeverProvedAboveItsLeastValue) {
  for (const auto& [dim, values] : random_formulas()) {
    EXPECT_FALSE((dim - std::ranges::min(values) - 1).always_non_negative()) << to_string(dim);
  }
}

TEST(Dim, AStridedSizeThatRoundsUpIsProvedPositive) {
  const Dim size = Dim::symbol(0, 5);
  EXPECT_TRUE((ceil_div(size, 32) - 1).always_non_negative());
  EXPECT_FALSE((floor_div(size, 32) - 1).always_non_negative());
}

}  // namespace
}  // namespace roost::test
