#include "backends/cpu/expression/conversions.h"

#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/simd/conversions.h"
#include "tensor/scalar.h"

namespace roost::cpu {
namespace {

template <DType kFloat8>
float widen_float8(std::byte bits) {
  static const auto table = [] {
    std::array<float, 256> values{};
    for (std::size_t index = 0; index < values.size(); ++index) {
      const auto code = static_cast<std::byte>(index);
      values[index] = static_cast<float>(load_scalar(kFloat8, &code).real);
    }
    return values;
  }();
  return table[static_cast<std::size_t>(bits)];
}

template <class From, DType kTo, class Bits>
Elementwise rounding_loop() {
  return scalar_loop<From>([](From x) {
    Bits bits{};
    store_scalar(kTo, Scalar::of_real(x), reinterpret_cast<std::byte*>(&bits));
    return bits;
  });
}

template <class From>
Elementwise float8_rounding_loop(DType to) {
  return to == DType::float8_e4m3fn ? rounding_loop<From, DType::float8_e4m3fn, std::uint8_t>()
                                    : rounding_loop<From, DType::float8_e5m2, std::uint8_t>();
}

template <class To, class From>
To convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(x)) return 0;
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
  }
  return static_cast<To>(x);
}

}  // namespace

Elementwise widening_loop(DType dtype) {
  switch (dtype) {
    case DType::float8_e4m3fn:
      return scalar_loop<std::byte>(
          [](std::byte bits) { return widen_float8<DType::float8_e4m3fn>(bits); });
    case DType::float8_e5m2:
      return scalar_loop<std::byte>(
          [](std::byte bits) { return widen_float8<DType::float8_e5m2>(bits); });
    default: return simd::widening_loop(dtype);
  }
}

Elementwise narrowing_loop(DType dtype) {
  if (is_float(dtype) && size_of(dtype) == 1) return float8_rounding_loop<float>(dtype);
  return simd::narrowing_loop(dtype);
}

Elementwise cast_loop(DType from, DType to) {
  if (to != DType::boolean) {
    if (const Elementwise loop = simd::cast_loop(lane_type(from), lane_type(to))) return loop;
  }
  return visit_lane(from, [to](auto source) {
    using From = decltype(source);
    if (to == DType::boolean) {
      return scalar_loop<From>([](From x) -> std::int32_t { return x != 0; });
    }
    return visit_lane(to, [](auto result) {
      using To = decltype(result);
      return scalar_loop<From>([](From x) { return convert<To>(x); });
    });
  });
}

Elementwise float64_narrowing_loop(DType to) {
  switch (to) {
    case DType::float16: return rounding_loop<double, DType::float16, std::uint16_t>();
    case DType::bfloat16: return rounding_loop<double, DType::bfloat16, std::uint16_t>();
    default: return float8_rounding_loop<double>(to);
  }
}

}  // namespace roost::cpu
