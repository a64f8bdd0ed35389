// The numbers that 4-bit codes stand for. Needs: kHasCodebook, and if so CODEBOOK and
// HALF_CODEBOOK.
#pragma once

#include "types.cuh"

#if !kHasCodebook
#define CODEBOOK
#define HALF_CODEBOOK
#endif

// All lie in one line of the cache, which serves a warp at once. Constant memory would not.
INLINE float look_up(u32 code) {
  __align__(64) static const u32 numbers[16] = {CODEBOOK};
  return __uint_as_float(__ldg(numbers + code));
}

// The low or the high bytes of four neighbouring numbers, in float16.
INLINE constexpr u32 codebook_bytes(int first, int byte) {
  constexpr u32 kNumbers[16] = {HALF_CODEBOOK};
  u32 word = 0;
  for (int i = 0; i < 4; ++i) word |= (kNumbers[first + i] >> byte * 8 & 0xFF) << i * 8;
  return word;
}

// A permutation looks four codes up in eight bytes, and the codes' top bits choose between two
// such.
template <int Byte>
INLINE u32 look_up_bytes(u32 codes) {
  constexpr u32 kWords[] = {codebook_bytes(0, Byte), codebook_bytes(4, Byte),
                            codebook_bytes(8, Byte), codebook_bytes(12, Byte)};
  return __byte_perm(__byte_perm(kWords[0], kWords[1], codes & 0x7777),
                     __byte_perm(kWords[2], kWords[3], codes & 0x7777),
                     0x3210 | (codes >> 1 & 0x4444));
}

// The first or the second pair of the four codes in the low bits, in float16. The two share nearly
// all of their work.
INLINE u32 look_up_pair(u32 codes, int pair) {
  return __byte_perm(look_up_bytes<0>(codes), look_up_bytes<1>(codes), pair == 0 ? 0x5140 : 0x7362);
}
