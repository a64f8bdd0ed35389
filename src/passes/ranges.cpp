#include "passes/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/build.h"

namespace roost {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

double largest_in(Value constant) {
  const Value most = reduce(constant, Reduction::max, axis_range(0, constant.rank()));
  const Tensor number = constant.graph().fix(most);
  return load_scalar(most.dtype(), number.bytes().data()).real;
}

Value magnitudes(Value constant) { return map(Function::abs, widened(constant)); }

}  // namespace

double Ranges::bound(Value value, int depth) {
  // A layer is not so deep, so this is a residual stream.
  constexpr int kDeepest = 32;
  value = viewed(value);
  if (const auto found = known_.find(value.id()); found != known_.end()) return found->second;
  if (depth > kDeepest || !is_float(value.dtype()) || element_count(value.shape()).hint() == 0) {
    return kUnbounded;
  }
  const double derived = derive(value, depth + 1);
  return known_[value.id()] = std::isnan(derived) ? kUnbounded : derived;
}

double Ranges::derive(Value value, int depth) {
  const auto of = [&](int input) { return bound(value.input(input), depth); };
  if (const std::optional<Scalar> number = known_scalar(value)) return std::abs(number->real);
  if (value.node().constant) return largest_in(magnitudes(value));
  if (value.as<Norm>() != nullptr && value.dim(-1).is_constant()) {
    return std::sqrt(value.dim(-1).hint());
  }
  if (value.as<MatMul>() != nullptr && is_plain_contraction(value) &&
      value.input(1).node().constant && of(0) < kUnbounded) {
    return of(0) * largest_in(reduce(magnitudes(value.input(1)), Reduction::sum, {-2}));
  }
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
