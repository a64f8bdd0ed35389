#include "backends/cpu/simd/trigonometry.h"

#include <cmath>

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/trigonometry.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

/// Up to here, three floats hold enough of pi / 2.
constexpr float kLargestAngle = 1e5F;

/// sin(angle + quarters * pi / 2), for an angle from 0 to kLargestAngle.
HWY_INLINE Floats turned_sine(Floats angle, std::int32_t quarters) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Floats shifter = splat(0x1.8p23F);
  const Floats shifted = hn::MulAdd(angle, splat(2 * std::numbers::inv_pi_v<float>), shifter);
  const Floats turns = hn::Sub(shifted, shifter);
  Floats r = hn::NegMulAdd(turns, splat(0x1.921fb6p0F), angle);
  r = hn::NegMulAdd(turns, splat(-0x1.777a5cp-25F), r);
  r = hn::NegMulAdd(turns, splat(-0x1.ee59dap-50F), r);
  const Floats square = hn::Mul(r, r);
  const Floats sine =
      hn::MulAdd(hn::Mul(r, square),
                 polynomial(square, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880), r);
  const Floats cosine =
      polynomial(square, 1.0F, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800);
  const Ints quadrant = hn::Add(bits_of(shifted), splat_int(quarters));
  const auto is_odd = hn::RebindMask(kFloats, hn::TestBit(quadrant, splat_int(1)));
  const Floats sign = from_bits(hn::ShiftLeft<30>(hn::And(quadrant, splat_int(2))));
  return hn::Xor(hn::IfThenElse(is_odd, cosine, sine), sign);
}

template <bool kIsCosine>
HWY_NOINLINE Floats by_the_c_library(Floats x) {
  HWY_ALIGN float lanes[kLanes];
  hn::Store(x, kFloats, lanes);
  for (float& lane : lanes) lane = kIsCosine ? std::cos(lane) : std::sin(lane);
  return hn::Load(kFloats, lanes);
}

template <bool kIsCosine>
struct Wave {
  HWY_INLINE Floats operator()(Floats x) const {
    const Floats angle = hn::Abs(x);
    Floats near = turned_sine(angle, kIsCosine ? 1 : 0);
    if constexpr (!kIsCosine) near = hn::Xor(near, hn::Xor(x, angle));
    const auto is_far = hn::Gt(angle, splat(kLargestAngle));
    if (hn::AllFalse(kFloats, is_far)) return near;
    return hn::IfThenElse(is_far, by_the_c_library<kIsCosine>(x), near);
  }
};

}  // namespace

Elementwise find_trigonometric_loop(Function function) {
  // The angle is reduced by products that must not be rounded.
  constexpr bool kFuses = kIsAvx || (HWY_ARCH_ARM_A64 != 0 && HWY_TARGET == HWY_NEON);
  if (!kFuses) return nullptr;
  if (function == Function::sin) return vector_loop<float>(Wave<false>());
  return function == Function::cos ? vector_loop<float>(Wave<true>()) : nullptr;
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(find_trigonometric_loop);

Elementwise trigonometric_loop(Function function) {
  return HWY_DYNAMIC_DISPATCH(find_trigonometric_loop)(function);
}

}  // namespace roost::cpu::simd
#endif
