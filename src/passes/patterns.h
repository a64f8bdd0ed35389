// Small matchers that let one rule see through the ways exporters spell things.
#pragma once

#include <optional>

#include "graph/build.h"

namespace roost {

/// The order that undoes a permutation.
Axes inverse_of(const Axes& order);

/// value = core * factor.
struct Scaled {
  Value core;
  double factor = 1;
};
/// Peels multiplications and divisions by finite constants off a float value, through views.
Scaled split_scale(Value value);

/// The other operand of a commutative map, if one operand is a constant number.
struct WithNumber {
  Value other;
  double number = 0;
};
std::optional<WithNumber> match_with_number(Value value, Function function);

/// A QuantizeLinear of float32 to bytes, with one constant scale and zero point.
struct Quantizer {
  Value x;
  double scale = 1;
  double zero_point = 0;
};
std::optional<Quantizer> as_quantizer(Value node);

/// Whether it walks the even elements of its source (0) or the odd ones (1), in order.
std::optional<int> place_in_pairs(const Layout& layout);
/// Whether it is a view of every other column of a MatMul, as pair_gated_columns makes them.
bool is_paired_column(Value value);

/// Whether two constants agree to the precision that a model of this dtype stores.
bool is_close(double a, double b, DType dtype);

}  // namespace roost
