// The sums of gemv.cuh for 16-bit floats, on the tensor cores. Needs: kMostRows and rows(a).
#pragma once

#include "gemv_weights.cuh"
#include "mma.cuh"

constexpr int kPitch = kDepth + 32;
#define kScalesSums (kHasCodes && !kHasCodebook && kMostRows <= 2)

// Where element `i` of those that meet a piece is staged among them. A piece of 2-bit codes meets
// 128 bytes, so without this a warp's reads would all be in the same banks.
INLINE constexpr int swizzled(int piece, int i) { return kBits == 2 ? i ^ (piece & 3) * 8 : i; }
INLINE constexpr Index staged_place(Index k) { return swizzled(k / kPerPiece, k); }

// Which of eight neighbours is staged in place i, to meet the pairs of pair_of.
INLINE constexpr int staged_order(int i) {
  if (!kHasCodes || kHasCodebook || kInFragments) return i;
  return kBits < 8 ? i / 2 + i % 2 * 4 : i / 4 * 4 + i % 4 / 2 + i % 2 * 2;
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

// Pair i of the piece's numbers, from a codebook.
INLINE u32 looked_up(const Piece& piece, int i) {
  const u32 word = piece.words[i / 4];
  const Element scale = piece.scale[2 * i / kScaleRun];
  if (is_same<Element, f16>) {
    return multiply_add(look_up_pair(word >> i % 4 / 2 * 16, i % 2), scale.bits * 0x10001u,
                        0x80008000u);
  }
  const u32 codes = word >> i % 4 * 8;
  return narrow_pair<Element>(look_up(codes & 15) * widen(scale),
                              look_up(codes >> 4 & 15) * widen(scale));
}

// Pair i of the piece's numbers, which with kScalesSums lack their scale. Codes pair up with those
// 16 bits away.
INLINE u32 pair_of(const Piece& piece, int i) {
  if (!kHasCodes) return piece.words[i];
  if (kHasCodebook) return looked_up(piece, i);
  constexpr int kPerWord = 16 / kBits;
  constexpr u32 kMask = ((1u << kBits) - 1) * 0x10001u;
  constexpr float kMiddle = kHasZeros ? 0 : 1 << (kBits - 1);
  const int run = 2 * i / kScaleRun;
  if (kInFragments) i = i % 4 * 4 + i / 4;
  // So that partners are among the same eight neighbours.
  const u32 word =
      kBits == 2 ? __byte_perm(piece.words[i / kPerWord], 0, 0x3120) : piece.words[i / kPerWord];
  // float16 has room for a code anywhere in its low byte, which saves shifts.
  const int place = is_same<Element, f16> ? i * kBits % 8 : 0;
  u32 codes = word >> i % kPerWord * kBits - place;
  u32 centered;
  if (is_same<Element, bf16> && kBits == 8) {
    codes &= kMask;
    centered = narrow_pair<Element>(float(codes & 0xFFFF) - kMiddle, float(codes >> 16) - kMiddle);
  } else {
    // In those bits of this number's mantissa, a code counts whole units.
    const float base = is_same<Element, f16> ? 1024 >> place : 128;
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(codes) : "r"(kMask << place), "r"(both(base)));
    centered = multiply_add(codes, both(1), both(-base - kMiddle));
  }
  if (kHasZeros) centered = multiply_add(piece.zero[run].bits * 0x10001u, both(-1), centered);
  if (kScalesSums) return centered;
  return multiply_add(centered, piece.scale[run].bits * 0x10001u, 0x80008000u);
}

// Half `i` of the eight numbers `x`, which are the piece's vector `v`.
INLINE void multiply(float* sums, const Fetched& fetched, const Pack<Element, 8>& x, int v, int i) {
  const Piece(&lines)[2] = fetched.pieces;
  const int pair = v * 4 + i * 2;
  const u32 weights[4] = {pair_of(lines[0], pair), pair_of(lines[1], pair),
                          pair_of(lines[0], pair + 1), pair_of(lines[1], pair + 1)};
  mma<Element>(sums, weights, x.words + i * 2);
}

INLINE Pack<Element, 8> staged_vector(const Element* row, int piece, int v) {
  return load_pack<8>(row + piece * kPerPiece + swizzled(piece, v * 8));
}

// Each row is one of the instruction's eight columns.
struct RowSums {
  float sums[2][4] = {};

  INLINE void add(const Args& a, const Fetched& fetched, const Element* staged, int step,
                  bool is_own) {
    const Element* const row = staged + lesser(Index(threadIdx.x % 32 / 4), rows(a) - 1) * kPitch;
    const int piece = Fetched::piece_at(step);
#pragma unroll
    for (int v = 0; v < kPerPiece / 8; ++v) {
      Pack<Element, 8> x = {};
      if (is_own && piece < kPieces) x = staged_vector(row, piece, v);
#pragma unroll
      for (int i = 0; i < 2; ++i) multiply(sums[i], fetched, x, v, i);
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

// Two rows leave columns to spare. So each of a step's four pieces takes two of its own, in which
// the others meet zeros. A thread then gets the sums of its own pieces, and scales those in the
// place of each weight.
struct PieceSums {
  static constexpr int kRunVectors = kPerPiece / 8 / Piece::kRuns;
  float totals[4] = {};
  // In most lanes they stay zero.
  Pack<Element, 8> vectors[2] = {};

  INLINE void add(const Args& a, const Fetched& fetched, const Element* staged, int step,
                  bool is_own) {
    const int own_row = int(threadIdx.x % 32 / 4) - int(threadIdx.x % 4) * 2;
    const bool feeds = own_row >= 0 && own_row < rows(a);
    const int piece = Fetched::piece_at(step);
#pragma unroll
    for (int run = 0; run < Piece::kRuns; ++run) {
      float sums[4] = {};
#pragma unroll
      for (int v = run * kRunVectors; v < (run + 1) * kRunVectors; ++v) {
        Pack<Element, 8>& x = vectors[v % 2];
        if (feeds) x = staged_vector(staged + own_row * kPitch, lesser(piece, kPieces - 1), v);
#pragma unroll
        for (int i = 0; i < 2; ++i) multiply(sums, fetched, x, v, i);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float scale = widen(fetched.pieces[i / 2].scale[run]);
        if (is_own && piece < kPieces) totals[i] += sums[i] * scale;
      }
    }
  }

  template <class Put>
  INLINE void finish(Put put) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i % 2 >= kMostRows) continue;
      const float sum = across_row(totals[i], [](float x, float y) { return x + y; });
      if (threadIdx.x % 4 == 0) put(i % 2, threadIdx.x % 32 / 4 + i / 2 * 8, sum);
    }
  }
};

#if kScalesSums
using Sums = PieceSums;
#else
using Sums = RowSums;
#endif
