// Float32 on the tensor cores, which take only 11 of its 24 bits. Each number is cut into those and
// the rest, and x * y is high(x) * high(y) plus a correction. Needs kEmulation, which is one of:
//   kUnsplit    no correction
//   kThreeTf32  rest(x) * high(y) + high(x) * rest(y), in tf32: off by 1e-7
//   kTf32Bf16   the same two terms in bfloat16, which needs no scaling. Both of a number's factors
//               fill one word, so one instruction of twice the depth sums both: off by 7e-7, as a
//               float32 sum of some hundred terms is
// The tensor cores truncate their sums, so long ones are kept outside them.
#pragma once

#include "mma.cuh"

#define kUnsplit 0
#define kThreeTf32 1
#define kTf32Bf16 2

enum class Side { left, right };

// Leaves the high piece in `word`. The rest of a number that is not finite is NaN.
template <Side Of>
INLINE u32 cut_rest(u32& word) {
  const float whole = __uint_as_float(word);
  word = (word + 0x1000) & 0xFFFFE000;
  const float rest = whole - __uint_as_float(word);
  if (kEmulation == kThreeTf32) return __float_as_uint(rest);
  return Of == Side::left ? narrow_pair<bf16>(rest, whole) : narrow_pair<bf16>(whole, rest);
}

// A fragment of mma.sync, whose words are loaded into `high`.
template <Side Of>
struct Operand {
  u32 high[4];
  u32 rest[4];

  INLINE void cut() {
    if (kEmulation == kUnsplit) return round_for_mma<Element>(high);
#pragma unroll
    for (int i = 0; i < 4; ++i) rest[i] = cut_rest<Of>(high[i]);
  }
};
using LeftOperand = Operand<Side::left>;
using RightOperand = Operand<Side::right>;

// `y` holds two tiles of 8 columns, and `sums` both of theirs.
template <class Total>
INLINE void multiply_add(Total* sums, const LeftOperand& x, const RightOperand& y) {
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
#ifdef FLOAT8_RIGHT
    mma_of_float8<Element>(sums + tile * 4, x.high, y.high + tile * 2);
#elif kEmulation == kUnsplit
    mma<Element>(sums + tile * 4, x.high, y.high + tile * 2);
#else
    float part[4] = {};
    if (kEmulation == kThreeTf32) {
      mma<float>(part, x.rest, y.high + tile * 2);
      mma<float>(part, x.high, y.rest + tile * 2);
    } else {
      mma<bf16>(part, x.rest, y.rest + tile * 2);
    }
    mma<float>(part, x.high, y.high + tile * 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[tile * 4 + i] += part[i];
#endif
  }
}
