#include "passes/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/build.h"

namespace roost {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// A layer is not so deep, so this is a residual stream.
constexpr int kDeepest = 32;

double largest_in(Value constant) {
  const Value most = reduce(constant, Reduction::max, axis_range(0, constant.rank()));
  const Tensor number = constant.graph().fix(most);
  return load_scalar(most.dtype(), number.bytes().data()).real;
}

Value magnitudes(Value constant) { return map(Function::abs, widened(constant)); }

}  // namespace

double Ranges::bound(Value value, int depth) {
  value = viewed(value);
  if (const auto found = known_.find(value.id()); found != known_.end()) return found->second;
  if (depth > kDeepest || !is_float(value.dtype()) || element_count(value.shape()).hint() == 0) {
    return kUnbounded;
  }
  const double derived = derive(value, depth + 1);
  return known_[value.id()] = std::isnan(derived) ? kUnbounded : derived;
}

// Each sum is at most the product of the lengths of its two lines.
double Ranges::of_contraction(Value value, int depth) {
  const Value left = value.input(0);
  if (!value.input(1).node().constant || bound(left, depth) == kUnbounded) return kUnbounded;
  const Value weights = magnitudes(value.input(1));
  if (value.as<Conv>() != nullptr) {
    return bound(left, depth) *
           largest_in(reduce(weights, Reduction::sum, axis_range(1, weights.rank())));
  }
  const double longest = std::sqrt(largest_in(reduce(weights * weights, Reduction::sum, {-2})));
  return length(left, depth) * longest;
}

double Ranges::length(Value value, int depth) {
  const Dim& count = value.dim(-1);
  if (!count.is_constant() || depth > kDeepest) return kUnbounded;
  const double root = std::sqrt(count.hint());
  const Value whole = without_reshape(value);
  if (whole.rank() > 0 && whole.dim(-1) == count) {
    if (whole.as<Norm>() != nullptr) return root;
    // A norm's gain and bias.
    for (int side = 0; side < 2 && whole.node().inputs.size() == 2; ++side) {
      const Value other = whole.input(1 - side);
      if (!viewed(other).node().constant) continue;
      if (is_map(whole, Function::mul)) return length(whole.input(side), depth + 1) * bound(other);
      if (is_map(whole, Function::add))
        return length(whole.input(side), depth + 1) + root * bound(other);
    }
  }
  return root * bound(value, depth);
}

double Ranges::derive(Value value, int depth) {
  const auto of = [&](int input) { return bound(value.input(input), depth); };
  if (const std::optional<Scalar> number = known_scalar(value)) return std::abs(number->real);
  if (value.node().constant) return largest_in(magnitudes(value));
  if (value.as<Norm>() != nullptr && value.dim(-1).is_constant()) {
    return std::sqrt(value.dim(-1).hint());
  }
  if (is_plain_contraction(value)) return of_contraction(value, depth);
  // Each row of its result is an average of the values.
  if (value.as<Attention>() != nullptr) return of(2);
  const auto* map = value.as<Map>();
  if (map == nullptr) return kUnbounded;
  switch (map->function) {
    case Function::copy:
    case Function::cast:
    case Function::neg:
    case Function::gelu: return of(0);
    case Function::sigmoid:
    case Function::tanh: return 1;
    case Function::add:
    case Function::sub: return of(0) + of(1);
    case Function::mul: return of(0) * of(1);
    case Function::min:
    case Function::max: return std::max(of(0), of(1));
    default: return kUnbounded;
  }
}

}  // namespace roost
