#include "backends/cpu/expression/functions.h"

#include <cmath>
#include <numbers>
#include <type_traits>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/simd/elementwise.h"
#include "backends/cpu/simd/trigonometry.h"
#include "tensor/fail.h"

namespace roost::cpu {
namespace {

using Truth = std::int32_t;

template <class T>
Elementwise float_loop(Function function) {
  const auto unary = [](auto scalar) { return scalar_loop<T>(scalar); };
  const auto binary = [](auto scalar) { return scalar_loop<T, T>(scalar); };
  switch (function) {
    case Function::neg: return unary([](T x) { return -x; });
    case Function::abs: return unary([](T x) { return std::abs(x); });
    case Function::is_nan: return unary([](T x) -> Truth { return std::isnan(x); });
    case Function::floor: return unary([](T x) { return std::floor(x); });
    case Function::ceil: return unary([](T x) { return std::ceil(x); });
    case Function::round: return unary([](T x) { return std::nearbyint(x); });
    case Function::sqrt: return unary([](T x) { return std::sqrt(x); });
    case Function::exp: return unary([](T x) { return std::exp(x); });
    case Function::expm1: return unary([](T x) { return std::expm1(x); });
    case Function::log: return unary([](T x) { return std::log(x); });
    case Function::log1p: return unary([](T x) { return std::log1p(x); });
    case Function::sin: return unary([](T x) { return std::sin(x); });
    case Function::cos: return unary([](T x) { return std::cos(x); });
    case Function::tan: return unary([](T x) { return std::tan(x); });
    case Function::asin: return unary([](T x) { return std::asin(x); });
    case Function::acos: return unary([](T x) { return std::acos(x); });
    case Function::atan: return unary([](T x) { return std::atan(x); });
    case Function::sinh: return unary([](T x) { return std::sinh(x); });
    case Function::cosh: return unary([](T x) { return std::cosh(x); });
    case Function::tanh: return unary([](T x) { return std::tanh(x); });
    case Function::asinh: return unary([](T x) { return std::asinh(x); });
    case Function::acosh: return unary([](T x) { return std::acosh(x); });
    case Function::atanh: return unary([](T x) { return std::atanh(x); });
    case Function::erf: return unary([](T x) { return std::erf(x); });
    case Function::sigmoid:
      return unary([](T x) {
        const T decay = std::exp(-std::abs(x));
        return (x < 0 ? decay : 1) / (1 + decay);
      });
    case Function::gelu:
      return unary([](T x) {
        const double share = std::erfc(-x / std::numbers::sqrt2) / 2;
        return static_cast<T>(share == 0 ? -share : x * share);
      });
    case Function::add: return binary([](T a, T b) { return a + b; });
    case Function::sub: return binary([](T a, T b) { return a - b; });
    case Function::mul: return binary([](T a, T b) { return a * b; });
    case Function::div: return binary([](T a, T b) { return a / b; });
    case Function::rem: return binary([](T a, T b) { return std::fmod(a, b); });
    case Function::pow: return binary([](T a, T b) { return std::pow(a, b); });
    case Function::min: return binary([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
    case Function::max: return binary([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
    default: return nullptr;
  }
}

/// The functions that give the same bits whether or not the type is signed.
template <class U>
Elementwise wrapping_loop(Function function) {
  const auto binary = [](auto scalar) { return scalar_loop<U, U>(scalar); };
  switch (function) {
    case Function::neg: return scalar_loop<U>([](U x) -> U { return 0 - x; });
    case Function::bit_not: return scalar_loop<U>([](U x) -> U { return ~x; });
    case Function::is_nan: return scalar_loop<U>([](U /*x*/) -> Truth { return 0; });
    case Function::add: return binary([](U a, U b) -> U { return a + b; });
    case Function::sub: return binary([](U a, U b) -> U { return a - b; });
    case Function::mul: return binary([](U a, U b) -> U { return a * b; });
    case Function::bit_and: return binary([](U a, U b) -> U { return a & b; });
    case Function::bit_or: return binary([](U a, U b) -> U { return a | b; });
    case Function::bit_xor: return binary([](U a, U b) -> U { return a ^ b; });
    case Function::shift_left:
      return binary([](U a, U b) -> U { return b < 8 * sizeof(U) ? a << b : 0; });
    default: return nullptr;
  }
}

template <class T>
T negated(T x) {
  return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(x));
}

template <class T>
T integer_power(T base, T exponent) {
  if (std::cmp_less(exponent, 0)) {
    if (std::cmp_equal(base, -1)) return exponent % 2 == 0 ? 1 : base;
    return base == 1 ? 1 : 0;
  }
  std::make_unsigned_t<T> power = 1;
  for (std::make_unsigned_t<T> square = base; exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) power *= square;
  }
  return static_cast<T>(power);
}

template <class T>
Elementwise integer_loop(Function function) {
  using U = std::make_unsigned_t<T>;
  const auto binary = [](auto scalar) { return scalar_loop<T, T>(scalar); };
  switch (function) {
    case Function::abs:
      return scalar_loop<T>([](T x) { return std::cmp_less(x, 0) ? negated(x) : x; });
    // Dividing the lowest value by -1 would trap.
    case Function::div:
      return binary([](T a, T b) -> T {
        if (std::cmp_equal(b, -1)) return negated(a);
        return b == 0 ? 0 : a / b;
      });
    case Function::rem:
      return binary([](T a, T b) -> T { return b == 0 || std::cmp_equal(b, -1) ? 0 : a % b; });
    case Function::pow: return binary([](T a, T b) { return integer_power(a, b); });
    case Function::min: return binary([](T a, T b) { return a < b ? a : b; });
    case Function::max: return binary([](T a, T b) { return a > b ? a : b; });
    case Function::shift_right:
      return binary([](T a, T b) -> T {
        if (static_cast<U>(b) < 8 * sizeof(T)) return a >> b;
        return std::cmp_less(a, 0) ? ~T{0} : T{0};
      });
    default: return wrapping_loop<U>(function);
  }
}

template <class T>
Elementwise lane_loop(Function function) {
  switch (function) {
    case Function::equal: return scalar_loop<T, T>([](T a, T b) -> Truth { return a == b; });
    case Function::less: return scalar_loop<T, T>([](T a, T b) -> Truth { return a < b; });
    case Function::less_equal: return scalar_loop<T, T>([](T a, T b) -> Truth { return a <= b; });
    case Function::select:
      return scalar_loop<Truth, T, T>([](Truth pick, T a, T b) { return pick != 0 ? a : b; });
    default:
      if constexpr (std::is_floating_point_v<T>) {
        return float_loop<T>(function);
      } else {
        return integer_loop<T>(function);
      }
  }
}

}  // namespace

Elementwise function_loop(Function function, DType dtype) {
  if (dtype == DType::boolean && function == Function::bit_not) {
    return scalar_loop<Truth>([](Truth x) { return x ^ 1; });
  }
  Elementwise loop = simd::function_loop(function, lane_type(dtype));
  if (loop == nullptr && lane_type(dtype) == DType::float32) {
    loop = simd::trigonometric_loop(function);
  }
  if (loop == nullptr) {
    loop = visit_lane(dtype, [&](auto lane) { return lane_loop<decltype(lane)>(function); });
  }
  if (loop == nullptr) fail("{} is not defined on {}", name_of(function), name_of(dtype));
  return loop;
}

}  // namespace roost::cpu
