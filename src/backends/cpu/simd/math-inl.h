// Transcendental functions, to a few ulp over the whole range. Included once for each target.
// The polynomials are minimax fits for relative error.
#if defined(ROOST_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROOST_CPU_MATH_INL_H
#undef ROOST_CPU_MATH_INL_H
#else
#define ROOST_CPU_MATH_INL_H
#endif

#include <numbers>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {

/// Below these, exp is not a normal number, and rounds to zero.
constexpr float kExpSubnormal = -87.3F;
constexpr float kExpUnderflow = -104.0F;

/// The coefficients start with the constant term.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// exp(x + small) * factor, where the factor is a power of two that keeps the result normal.
HWY_INLINE Floats scaled_exp(Floats x, Floats small, Floats factor) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Floats shifter = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), shifter);
  const Floats twos = hn::Sub(shifted, shifter);
  // ln 2 is in two parts, the first so short that its product is exact.
  const Floats r = hn::Add(hn::NegMulAdd(twos, splat(0.693359375F), x),
                           hn::NegMulAdd(twos, splat(-2.12194440e-4F), small));
  const Floats series =
      polynomial(r, 1.0F, 1.0F, 0.5F, 0.166665182F, 0.041666206F, 0.00836890843F, 0.00139505218F);
  return hn::Mul(series, from_bits(hn::Add(hn::ShiftLeft<23>(bits_of(shifted)), bits_of(factor))));
}

/// exp(x) for x <= 0, and zero below `cutoff`. Those lanes skip the arithmetic, because an
/// underflow costs some processors a hundred cycles, and masks are full of them.
HWY_INLINE Floats exp_of_negative(Floats x, float cutoff = kExpUnderflow) {
  const auto vanishes = hn::Lt(x, splat(cutoff));
  const Floats scaled = scaled_exp(hn::IfThenZeroElse(vanishes, x), splat(-0.0F), splat(0x1p64F));
  return hn::IfThenZeroElse(vanishes, hn::Mul(scaled, splat(0x1p-64F)));
}

HWY_INLINE Floats exp(Floats x) {
  const auto vanishes = hn::Lt(x, splat(kExpUnderflow));
  const auto positive = hn::Gt(x, splat(0));
  const Floats overflows = splat(89);
  x = hn::IfThenZeroElse(vanishes, hn::IfThenElse(hn::Gt(x, overflows), overflows, x));
  const Floats up = splat(0x1p64F);
  const Floats down = splat(0x1p-64F);
  const Floats scaled = scaled_exp(x, splat(-0.0F), hn::IfThenElse(positive, down, up));
  return hn::IfThenZeroElse(vanishes, hn::Mul(scaled, hn::IfThenElse(positive, up, down)));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats one = splat(1);
  const Floats decay = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), decay, one), hn::Add(one, decay));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats one = splat(1);
  const Floats size = hn::Abs(x);
  const Floats square = hn::Mul(x, x);
  const Floats near = hn::MulAdd(hn::Mul(size, square),
                                 polynomial(square, -0.333332837F, 0.133314908F, -0.0537434965F,
                                            0.0206505787F, -0.00571703678F),
                                 size);
  const Floats decay = exp_of_negative(hn::Mul(size, splat(-2)), kExpSubnormal);
  const Floats far = hn::Div(hn::Sub(one, decay), hn::Add(one, decay));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.625F)), near, far), x);
}

/// Past this many deviations, the normal distribution's tail rounds to zero.
constexpr float kTailEnd = 14.5F;

/// `weight` times the chance that a standard normal variable exceeds `a`, in [0, kTailEnd].
HWY_INLINE Floats weighted_normal_tail(Floats a, Floats weight) {
  // exp would magnify the rounding of a * a, so `high` takes only as many bits as square exactly.
  const Floats high = hn::And(a, from_bits(splat_int(~0xFFF)));
  const Floats minus_half = splat(-0.5F);
  const Floats bell =
      scaled_exp(hn::Mul(hn::Mul(high, minus_half), high),
                 hn::Mul(hn::Mul(hn::Sub(a, high), minus_half), hn::Add(a, high)), splat(0x1p64F));
  const Floats t = hn::Div(splat(4), hn::Add(a, splat(4)));
  const Floats ratio =
      polynomial(t, 0.0997463316F, 0.0995214656F, 0.0952877924F, 0.0730131119F, 0.0838503391F,
                 0.0177363753F, 0.0226088967F, 0.0558809787F, -0.0645378083F, 0.0168925226F);
  return hn::Mul(hn::Mul(hn::Mul(ratio, hn::Mul(t, weight)), bell), splat(0x1p-64F));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near =
      hn::Mul(size, polynomial(hn::Mul(x, x), 1.12837911F, -0.37612626F, 0.112835854F,
                               -0.026853811F, 0.00518832775F, -0.000801019254F, 7.85385782e-05F));
  const Floats deviations = hn::Min(hn::Mul(size, splat(std::numbers::sqrt2_v<float>)), splat(6));
  const Floats far = hn::Sub(splat(1), weighted_normal_tail(deviations, splat(2)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Ge(size, splat(1)), far, near), x);
}

/// Built on the tail, because 1 + erf would lose every digit for a negative x.
HWY_INLINE Floats gelu(Floats x) {
  const Floats size = hn::IfThenZeroElse(hn::Gt(hn::Abs(x), splat(kTailEnd)), hn::Abs(x));
  return hn::Sub(hn::IfThenZeroElse(hn::Lt(x, splat(0)), x), weighted_normal_tail(size, size));
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
