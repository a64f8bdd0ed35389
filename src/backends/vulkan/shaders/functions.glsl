// The functions of graph/ops.h that GLSL does not have, or leaves undefined at the edges.
#include "real_functions.glsl"

// For a divisor that is not 0, and a quotient that fits. NVIDIA's driver miscompiles some 64-bit
// divisions by a constant, so Roost makes none; most operands have only 32 bits anyway.
int divided(int a, int b) { return a / b; }
uint divided(uint a, uint b) { return a / b; }
u64 divided(u64 a, u64 b) {
  if ((a | b) >> 32 == 0) return uint(a) / uint(b);
  u64 result = 0;
  LOOP for (int bit = 63; bit >= 0; --bit) {
    if (a >> bit < b) continue;
    a -= b << bit;
    result |= 1ul << bit;
  }
  return result;
}
i64 divided(i64 a, i64 b) {
  const i64 size = i64(divided(u64(a < 0 ? -a : a), u64(b < 0 ? -b : b)));
  return (a ^ b) < 0 ? -size : size;
}

#define INTEGER_FUNCTIONS(T, Unsigned, width)                                            \
  T fn_neg(T x) { return T(0) - x; }                                                     \
  T fn_abs(T x) { return x < T(0) ? fn_neg(x) : x; }                                     \
  T fn_bit_not(T x) { return ~x; }                                                       \
  bool fn_is_nan(T x) { return false; }                                                  \
  T fn_add(T a, T b) { return a + b; }                                                   \
  T fn_sub(T a, T b) { return a - b; }                                                   \
  T fn_mul(T a, T b) { return a * b; }                                                   \
  T fn_div(T a, T b) {                                                                   \
    const bool negates = b < T(0) && b == ~T(0);                                         \
    const T whole = divided(a, b == T(0) || negates ? T(1) : b);                         \
    return b == T(0) ? T(0) : negates ? fn_neg(a) : whole;                               \
  }                                                                                      \
  T fn_rem(T a, T b) { return b == T(0) ? T(0) : a - b * fn_div(a, b); }                 \
  T fn_pow(T base, T exponent) {                                                         \
    if (exponent < T(0)) {                                                               \
      return fn_abs(base) != T(1) ? T(0) : (exponent & T(1)) != T(0) ? base : T(1);      \
    }                                                                                    \
    T result = T(1);                                                                     \
    for (; exponent != T(0); exponent >>= 1, base *= base) {                             \
      if ((exponent & T(1)) != T(0)) result *= base;                                     \
    }                                                                                    \
    return result;                                                                       \
  }                                                                                      \
  T fn_min(T a, T b) { return min(a, b); }                                               \
  T fn_max(T a, T b) { return max(a, b); }                                               \
  T fn_shift_left(T x, T count) { return Unsigned(count) < width ? x << uint(count) : T(0); } \
  T fn_shift_right(T x, T count) {                                                       \
    return Unsigned(count) < width ? x >> uint(count) : x < T(0) ? ~T(0) : T(0);         \
  }

INTEGER_FUNCTIONS(int, uint, 32u)
INTEGER_FUNCTIONS(uint, uint, 32u)
INTEGER_FUNCTIONS(i64, u64, 64ul)
INTEGER_FUNCTIONS(u64, u64, 64ul)

// Sums and products are never contracted: models floor them, and must get the CPU's answer.
#define FLOAT_FUNCTIONS(T)                                                              \
  T fn_neg(T x) { return -x; }                                                          \
  T fn_abs(T x) { return abs(x); }                                                      \
  bool fn_is_nan(T x) { return isnan(x); }                                              \
  T fn_floor(T x) { return floor(x); }                                                  \
  T fn_ceil(T x) { return ceil(x); }                                                    \
  T fn_round(T x) { return roundEven(x); }                                              \
  T fn_add(T a, T b) { precise T result = a + b; return result; }                       \
  T fn_sub(T a, T b) { precise T result = a - b; return result; }                       \
  T fn_mul(T a, T b) { precise T result = a * b; return result; }                       \
  T fn_min(T a, T b) { return mix(mix(b, a, a < b), a, isnan(a)); }                     \
  T fn_max(T a, T b) { return mix(mix(b, a, a > b), a, isnan(a)); }                     \
  int saturate_i32(T x) {                                                               \
    return isnan(x) ? 0 : x >= T(2147483648.0) ? 0x7FFFFFFF : int(max(x, T(-2147483648.0))); \
  }                                                                                     \
  uint saturate_u32(T x) { return x >= T(4294967296.0) ? ~0u : x > T(0) ? uint(x) : 0u; } \
  i64 saturate_i64(T x) {                                                               \
    const T limit = T(9223372036854775808.0);                                           \
    return isnan(x) ? 0l : x >= limit ? 0x7FFFFFFFFFFFFFFFl : i64(max(x, -limit));      \
  }                                                                                     \
  u64 saturate_u64(T x) { return x >= T(18446744073709551616.0) ? ~0ul : x > T(0) ? u64(x) : 0ul; }

FLOAT_FUNCTIONS(float)

// To float, rounding to odd, so that narrowing the result does not round twice.
float sticky(u64 x) {
  const uvec2 halves = unpackUint2x32(x);
  const int dropped = max((halves.y != 0 ? 32 + findMSB(halves.y) : findMSB(halves.x)) - 23, 0);
  const u64 kept = x >> dropped;
  return float(uint(kept) | uint(kept << dropped != x)) * power_of_two(dropped);
}
float sticky(i64 x) { return x < 0 ? -sticky(u64(-x)) : sticky(u64(x)); }

#ifdef HAS_FLOAT64
FLOAT_FUNCTIONS(double)
double fn_div(double a, double b) { precise double result = a / b; return result; }
double fn_sqrt(double x) { return sqrt(x); }
float sticky(double x) {
  const float near = float(x);
  if (isnan(x) || double(near) == x) return near;
  return uintBitsToFloat((floatBitsToUint(near) - uint(abs(double(near)) > abs(x))) | 1);
}
#endif

// Shaders never trap: they store a Fault, whole, and carry on in range.
#define INDEX_FUNCTIONS(T)                                                                     \
  T fn_cell(T index, T extent) { return clamp(index, T(0), extent - 1); }                      \
  T fn_checked_cell(T index, T extent, bool from_end, u64 fault, int site_bits, Index site) {  \
    const T cell = index + (from_end && index < 0 ? extent : T(0));                            \
    if (cell < 0 || cell >= extent) {                                                          \
      const u64 place = u64(uint(extent)) << site_bits | u64(uint(site));                      \
      store_piece16(fault, uvec4(unpackUint2x32(u64(long_of(index))), unpackUint2x32(place))); \
    }                                                                                          \
    return fn_cell(cell, extent);                                                              \
  }

INDEX_FUNCTIONS(int)
INDEX_FUNCTIONS(i64)

// Once a shader has made 65,535 trips in all, lavapipe silently ends each loop after its first.
void report_if_cut_short(u64 fault, uint place) {
  uint trips = 0;
  LOOP while (trips < 2 + gl_WorkGroupID.z) ++trips;
  if (trips < 2) store_piece16(fault, uvec4(0, 0, place, 0));
}

// For results that are stored as narrow floats, whose rounding is far coarser than these errors.
float fast_exp(float x) { return exp(x); }
float fast_mul(float a, float b) { return a * b; }
float fast_sigmoid(float x) { return 1.0 / (1.0 + exp(-x)); }

// max(x, 0) - |x| * Phi(-|x|), with a fit to log2 of that tail. It is off by at most 4e-6, and
// by less than half of float16's last place however small the result is.
float fast_gelu(float x) {
  const float size = min(abs(x), 16.0);
  float tail = -0.000351135358;
  tail = tail * size + 0.00613019302;
  tail = tail * size - 0.0492237642;
  tail = tail * size - 0.462992341;
  tail = tail * size - 1.14939372;
  tail = tail * size - 1.00023026;
  return fn_max(x, 0.0) - size * exp2(tail);
}
