// Conversions between float and the bits of narrower floats. Narrowing rounds to the nearest
// value, ties to even, and overflows to infinity, or to NaN in a format that has no infinity.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace roost {

/// A format with at most 7 exponent bits. One without infinities keeps only all ones for NaN.
template <class Bits, int ExponentBits, int MantissaBits, bool HasInfinity>
class NarrowFloat {
 public:
  static float widen(Bits bits) {
    const std::uint32_t magnitude = bits & all_ones;
    const std::uint32_t sign = std::uint32_t{bits} >> sign_position << 31;
    std::uint32_t wide = (magnitude << dropped_bits) + rebias;
    if (magnitude >= overflow) {
      wide = HasInfinity ? wide | float_infinity : float_nan;
    } else if (magnitude < smallest_normal) {
      wide = std::bit_cast<std::uint32_t>(std::bit_cast<float>(subnormal_anchor + magnitude) -
                                          std::bit_cast<float>(subnormal_anchor));
    }
    return std::bit_cast<float>(sign | wide);
  }

  static Bits narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t wide = bits & 0x7FFFFFFFU;
    std::uint32_t magnitude = 0;
    if (wide > float_infinity) {
      magnitude = nan;
    } else if (wide < rebias + (1U << 23)) {
      magnitude = std::bit_cast<std::uint32_t>(std::bit_cast<float>(wide) +
                                               std::bit_cast<float>(subnormal_anchor)) -
                  subnormal_anchor;
    } else {
      const std::uint32_t half = (1U << (dropped_bits - 1)) - 1 + ((wide >> dropped_bits) & 1U);
      magnitude = std::min((wide - rebias + half) >> dropped_bits, overflow);
    }
    return static_cast<Bits>((bits >> 31 << sign_position) | magnitude);
  }

 private:
  static constexpr int sign_position = ExponentBits + MantissaBits;
  static constexpr int dropped_bits = 23 - MantissaBits;
  static constexpr std::uint32_t float_infinity = 0x7F800000U;
  static constexpr std::uint32_t float_nan = 0x7FC00000U;
  static constexpr std::uint32_t all_ones = (1U << sign_position) - 1;
  static constexpr std::uint32_t smallest_normal = 1U << MantissaBits;
  static constexpr std::uint32_t overflow = HasInfinity ? all_ones + 1 - smallest_normal : all_ones;
  static constexpr std::uint32_t nan = overflow | (smallest_normal / 2);
  static constexpr std::uint32_t rebias = (128U - (1U << (ExponentBits - 1))) << 23;
  /// The float whose last place is worth one subnormal step, so that adding it does the rounding.
  static constexpr std::uint32_t subnormal_anchor = rebias + ((dropped_bits + 1U) << 23);
};

using Float16 = NarrowFloat<std::uint16_t, 5, 10, true>;
using Float8E4M3 = NarrowFloat<std::uint8_t, 4, 3, false>;
using Float8E5M2 = NarrowFloat<std::uint8_t, 5, 2, true>;

struct BFloat16 {
  static float widen(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  static std::uint16_t narrow(float value) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rounded =
        std::isnan(value) ? bits | 0x00400000U : bits + 0x7FFFU + ((bits >> 16) & 1U);
    return static_cast<std::uint16_t>(rounded >> 16);
  }
};

/// Rounds to odd: narrowing the result gives what narrowing `value` in one step would.
inline float to_float_for_narrowing(double value) {
  constexpr double largest = std::numeric_limits<float>::max();
  const auto nearest = static_cast<float>(std::clamp(value, -largest, largest));
  if (std::isnan(value) || static_cast<double>(nearest) == value) return nearest;
  const std::uint32_t rounded_up = std::abs(static_cast<double>(nearest)) > std::abs(value) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - rounded_up) | 1U);
}

}  // namespace roost
