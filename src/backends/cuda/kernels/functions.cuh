// The functions of graph/ops.h that C++ does not have, or leaves undefined at the edges.
#pragma once

#include "types.cuh"

namespace fn {

// Unsigned arithmetic wraps, where signed overflow would let the compiler assume it away.
template <class T>
INLINE auto wrapping(T x) {
  if constexpr (is_real<T>) {
    return x;
  } else if constexpr (sizeof(T) == 8) {
    return u64(x);
  } else {
    return u32(x);
  }
}

template <class T>
INLINE T neg(T x) {
  return T(-wrapping(x));
}
template <class T>
INLINE T abs(T x) {
  if constexpr (is_real<T>) {
    return fabs(x);
  } else {
    return is_signed<T> && x < T(1) ? neg(x) : x;
  }
}
template <class T>
INLINE T bit_not(T x) {
  return T(~x);
}
INLINE bool bit_not(bool x) { return !x; }
template <class T>
INLINE bool is_nan(T x) {
  return x != x;
}
template <class T>
INLINE T sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (T(1) + small);
}
// The divisor lies between 1 and 2, so a division's checks, which branch, are not needed.
INLINE float sigmoid(float x) {
  const float small = expf(-fabsf(x));
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1.0f + small));
  return x < 0 ? __fmul_rn(small, inverse) : inverse;
}
template <class T>
INLINE T gelu(T x) {
  return T(0.5) * x * erfc(x * T(-0.70710678118654752440));
}
// max(x, 0) - |x| * Phi(-|x|), with the CPU's fit to that tail over the bell curve. It is as
// accurate as erfc, in a third of the instructions.
INLINE float gelu(float x) {
  constexpr float kRatio[] = {0.0168925226f, -0.0645378083f, 0.0558809787f, 0.0226088967f,
                              0.0177363753f, 0.0838503391f,  0.0730131119f, 0.0952877924f,
                              0.0995214656f, 0.0997463316f};
  const float size = fminf(fabsf(x), 16.0f);
  float t, bell;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"(fmaf(size, 0.25f, 1.0f)));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(bell) : "f"(size * size * -0.72134752044448170368f));
  float ratio = kRatio[0];
#pragma unroll
  for (int i = 1; i < 10; ++i) ratio = fmaf(ratio, t, kRatio[i]);
  return fmaf(ratio * t * size, -bell, x < 0 ? 0.0f : x);
}

template <class T>
INLINE T add(T a, T b) {
  return T(wrapping(a) + wrapping(b));
}
template <class T>
INLINE T sub(T a, T b) {
  return T(wrapping(a) - wrapping(b));
}
template <class T>
INLINE T mul(T a, T b) {
  return T(wrapping(a) * wrapping(b));
}
// Never contracted with an add: models floor such sums, and must get the CPU's answer.
INLINE float mul(float a, float b) { return __fmul_rn(a, b); }
INLINE double mul(double a, double b) { return __dmul_rn(a, b); }
template <class T>
INLINE T div(T a, T b) {
  if constexpr (is_real<T>) {
    return a / b;
  } else {
    return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? neg(a) : T(a / b);
  }
}
template <class T>
INLINE T rem(T a, T b) {
  if constexpr (is_real<T>) {
    return fmod(a, b);
  } else {
    return b == 0 || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b);
  }
}
template <class T>
INLINE T pow(T base, T exponent) {
  if constexpr (is_real<T>) {
    return ::pow(base, exponent);
  } else {
    if (is_signed<T> && exponent < T(1) && exponent != 0) {
      return base == T(-1) ? ((exponent & 1) != 0 ? base : T(1)) : T(base == 1);
    }
    T result = 1;
    for (; exponent != 0; exponent >>= 1, base = mul(base, base)) {
      if ((exponent & 1) != 0) result = mul(result, base);
    }
    return result;
  }
}
template <class T>
INLINE T min(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
INLINE T max(T a, T b) {
  return a > b || a != a ? a : b;
}
#if HAS_NAN_MINMAX
INLINE float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif
template <class T>
INLINE T shift_left(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}
template <class T>
INLINE T shift_right(T x, T count) {
  if (u64(count) < 8 * sizeof(T)) return T(x >> count);
  return is_signed<T> ? T(x >> (8 * sizeof(T) - 1)) : T(0);
}

// Rounds to odd, so that narrowing the result does not round twice.
INLINE float sticky(double x) {
  const float toward_zero = __double2float_rz(x);
  return __uint_as_float(__float_as_uint(toward_zero) | u32(x == x && double(toward_zero) != x));
}

template <class To, class From>
INLINE auto cast(From x) {
  if constexpr (!is_same<decltype(widen(To())), To>) {
    if constexpr (is_same<From, float> || sizeof(From) < 4) {
      return widen(narrow<To>(float(x)));
    } else {
      return widen(narrow<To>(sticky(double(x))));
    }
  } else if constexpr (is_same<To, bool>) {
    return x != From(0);
  } else if constexpr (!is_real<From> || is_real<To>) {
    return To(x);
  } else if constexpr (sizeof(To) < 4) {
    return To(cast<i32>(x));
  } else if constexpr (is_same<To, i32> && is_same<From, float>) {
    return __float2int_rz(x);  // It gives 0 for NaN.
  } else {
    return x != x ? To(0) : To(x);  // The conversion instructions saturate.
  }
}

template <class T>
INLINE T lowest() {
  if constexpr (is_real<T>) {
    return T(__uint_as_float(0xFF800000));
  } else {
    return is_signed<T> ? T(u64(1) << (8 * sizeof(T) - 1)) : T(0);
  }
}
template <class T>
INLINE T highest() {
  if constexpr (is_real<T>) {
    return -lowest<T>();
  } else {
    return bit_not(lowest<T>());
  }
}

template <class Index, class T>
INLINE Index clamp_index(T index, Index extent) {
  using Wide = decltype(index + extent);
  return Index(lesser(greater(Wide(index), Wide(0)), Wide(extent - 1)));
}

// Kernels never trap: they store a Fault, whole, and carry on in range.
template <bool FromEnd, int SiteBits, class Index, class T>
INLINE Index check_index(T index, Index extent, u64* fault, Index site) {
  const auto cell = index + (FromEnd && index < 0 ? extent : Index(0));
  if (cell < 0 || cell >= extent) {
    asm volatile("st.global.v2.u64 [%0], {%1, %2};" ::"l"(fault), "l"(i64(index)),
                 "l"(u64(extent) << SiteBits | site));
  }
  return clamp_index(cell, extent);
}

}  // namespace fn

// These give the same codes as the plain functions, without the instructions that round and
// convert, which have an eighth of the rate of an addition.
namespace quantizer {

// The last place of the floats near it is 1, so their bits count whole units.
constexpr float kWholeUnits = 12582912.0f;

// With the rounded reciprocal, one correction rounds rightly (Brisebarre, Muller and Raina).
template <bool IsFinite>
INLINE float div(float x, float scale, float reciprocal) {
  const float rough = __fmul_rn(x, reciprocal);
  const bool corrects = IsFinite || fabsf(rough) < kWholeUnits;
  return corrects ? fmaf(fmaf(-rough, scale, x), reciprocal, rough) : rough;
}

INLINE float less(int code, float zero) {
  return __int_as_float(__float_as_int(kWholeUnits) + code) - (kWholeUnits + zero);
}

// clamp(round(steps) + zero, Low, High), or 0 for NaN.
template <int Low, int High, bool IsFinite>
class Code {
 public:
  INLINE Code(float steps, float zero) : origin_(kWholeUnits - zero) {
    // fmaxf takes NaN to the lowest code.
    if (Low != 0 && !IsFinite && steps != steps) steps = -zero;
    units_ = fminf(fmaxf(__fadd_rn(steps, kWholeUnits), origin_ + Low), origin_ + High);
  }
  INLINE int as_integer() const {
    const int code = __float_as_int(units_) - __float_as_int(origin_);
    __builtin_assume(code >= Low && code <= High);
    return code;
  }
  INLINE float less(float zero) const { return units_ - (origin_ + zero); }

 private:
  // Where code 0 lies.
  float origin_;
  float units_;
};

}  // namespace quantizer

// For results that are stored as narrow floats, whose rounding is far coarser than these errors.
namespace fast {

INLINE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float exp(float x) { return __expf(x); }
INLINE float mul(float a, float b) { return a * b; }
INLINE float div(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

// max(x, 0) - |x| * Phi(-|x|), with a fit to log2 of that tail. It is off by at most 4e-6, and
// by less than half of float16's last place however small the result is.
INLINE float gelu(float x) {
  const float size = fminf(fabsf(x), 16.0f);
  float tail = -0.000351135358f;
  tail = tail * size + 0.00613019302f;
  tail = tail * size - 0.0492237642f;
  tail = tail * size - 0.462992341f;
  tail = tail * size - 1.14939372f;
  tail = tail * size - 1.00023026f;
  return fn::max(x, 0.0f) - size * exp2(tail);
}

}  // namespace fast
