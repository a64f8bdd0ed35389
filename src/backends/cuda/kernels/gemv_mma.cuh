// The sums of gemv.cuh for 16-bit floats, on the tensor cores. Needs: kMostRows and rows(a).
#pragma once

#include "gemv_weights.cuh"
#include "mma.cuh"

constexpr int kPitch = kDepth + 32;

INLINE constexpr Index staged_place(Index k) { return k; }

// Which of eight neighbours is staged in place i, to meet the pairs of pair_of.
INLINE constexpr int staged_order(int i) {
  return kBits == 16 ? i : kBits == 4 ? i / 2 + i % 2 * 4 : i / 4 * 4 + i % 4 / 2 + i % 2 * 2;
}

// For small integers, which need no rounding.
INLINE u32 both(float value) {
  const u32 bits = __float_as_uint(value);
  const u32 half = (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - (112u << 23)) >> 13;
  return (is_same<Element, f16> ? half : bits >> 16) * 0x10001u;
}

INLINE u32 multiply_add(u32 x, u32 y, u32 z) {
  if (is_same<Element, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
  }
  return x;
}

// Pair i of the piece's numbers. Codes pair up with those 16 bits away.
INLINE u32 pair_of(const Piece& piece, int i) {
  if (!kHasCodes) return piece.words[i];
  constexpr int kPerWord = 16 / kBits;
  constexpr u32 kMask = ((1u << kBits) - 1) * 0x10001u;
  constexpr float kMiddle = kHasZeros ? 0 : 1 << (kBits - 1);
  // float16 has room for a second code of 4 bits where it lies, which saves a shift.
  const bool stays = is_same<Element, f16> && kBits == 4 && i % 2 == 1;
  u32 codes = piece.words[i / kPerWord] >> (i % kPerWord - stays) * kBits;
  u32 centered;
  if (is_same<Element, bf16> && kBits == 8) {
    codes &= kMask;
    centered = narrow_pair<Element>(float(codes & 0xFFFF) - kMiddle, float(codes >> 16) - kMiddle);
  } else {
    // In those bits of this number's mantissa, a code counts whole units.
    const float base = stays ? 64 : is_same<Element, f16> ? 1024 : 128;
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(codes) : "r"(kMask << stays * 4), "r"(both(base)));
    centered = multiply_add(codes, both(1), both(-base - kMiddle));
  }
  if (kHasZeros) centered = multiply_add(piece.zero.bits * 0x10001u, both(-1), centered);
  return multiply_add(centered, piece.scale.bits * 0x10001u, 0x80008000u);
}

struct Sums {
  float sums[2][4] = {};

  INLINE void add(const Args& a, const Fetched& fetched, const Element* staged, int step,
                  bool is_own) {
    const Element* const row = staged + lesser(Index(threadIdx.x % 32 / 4), rows(a) - 1) * kPitch;
    const int piece = Fetched::piece_at(step);
    const Piece(&lines)[2] = fetched.pieces;
#pragma unroll
    for (int v = 0; v < kPerPiece / 8; ++v) {
      Pack<Element, 8> x = {};
      if (is_own && piece < kPieces) x = load_pack<8>(row + piece * kPerPiece + v * 8);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int pair = v * 4 + i * 2;
        const u32 weights[4] = {pair_of(lines[0], pair), pair_of(lines[1], pair),
                                pair_of(lines[0], pair + 1), pair_of(lines[1], pair + 1)};
        mma<Element>(sums[i], weights, x.words + i * 2);
      }
    }
  }

  // Calls put(row, line, sum) once in the warp for each of its lines.
  template <class Put>
  INLINE void finish(Put put) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane % 4 * 2 + i % 2;
      if (row < kMostRows) put(row, lane / 4 + i / 2 * 8, sums[0][i] + sums[1][i]);
    }
  }
};
