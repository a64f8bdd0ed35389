// The sums of gemv.cuh by plain multiply-adds. Needs: kMostRows and rows(a).
#pragma once

#include "gemv_weights.cuh"
#include "team.cuh"

// A gap after each piece's worth of codes keeps a warp's reads in different banks.
INLINE constexpr Index staged_place(Index k) {
  return kHasCodes ? k + k / kPerPiece * Index(16 / sizeof(Element)) : k;
}
INLINE constexpr int staged_order(int i) { return i; }

constexpr int kPitch = staged_place(kDepth);

INLINE float number_of(const Piece& piece, int i) {
  constexpr int kElements = 16 / sizeof(Element);
  if (!kHasCodes) return widen(bit_cast<Pack<Element, kElements>>(piece.words)[i % kElements]);
  // In the low bits of this number's mantissa, a code counts whole units.
  constexpr float kBase = 1 << 23;
  constexpr int kCodeBits = lesser(kBits, 8);
  constexpr float kMiddle = kHasZeros ? 0 : 1 << (kCodeBits - 1);
  const u32 code = piece.words[i * kCodeBits / 32] >> i * kCodeBits % 32 & ((1u << kCodeBits) - 1);
  const int run = i / kScaleRun;
  if (kHasCodebook) return look_up(code) * widen(piece.scale[run]);
  const float centered = __uint_as_float(code | __float_as_uint(kBase)) - (kBase + kMiddle);
  return (kHasZeros ? centered - widen(piece.zero[run]) : centered) * widen(piece.scale[run]);
}

struct Sums {
  static constexpr int kOwnLines = kAcrossLines ? kPerPiece : 2;
  // So many numbers of each piece stay in registers for all the rows. A look-up takes more of
  // those.
  static constexpr int kSpan = kHasCodebook ? 8 : lesser(kPerPiece, 32);
  float sums[kMostRows][kOwnLines] = {};

  INLINE void add(const Args& a, const Fetched& fetched, const Element* staged, int step,
                  bool is_own) {
    if (!is_own) return;
#pragma unroll
    for (int begin = 0; begin < kPerPiece; begin += kSpan) {
#pragma unroll
      for (int row = 0; row < kMostRows; ++row) {
        if (row > 0 && row >= rows(a)) break;
        if constexpr (kAcrossLines) {
          add_across(sums[row], fetched, staged + row * kPitch, step);
        } else {
          add_along(sums[row], fetched, staged + row * kPitch, step, begin);
        }
      }
    }
  }

  INLINE static void add_along(float* sums, const Fetched& fetched, const Element* row, int step,
                               int begin) {
    const int piece = Fetched::piece_at(step);
    if (piece >= kPieces) return;
#pragma unroll
    for (int first = begin; first < begin + kSpan; first += 4) {
      const Pack<Element, 4> x = load_pack<4>(row + staged_place(piece * kPerPiece) + first);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        sums[i % 2] += widen(x[i / 2]) * number_of(fetched.pieces[i % 2], first + i / 2);
      }
    }
  }

  INLINE static void add_across(float* sums, const Fetched& fetched, const Element* row, int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int k = Fetched::k_at(step, half);
      if (k >= kDepth) return;
#pragma unroll
      for (int i = 0; i < kPerPiece; ++i)
        sums[i] += widen(row[k]) * number_of(fetched.pieces[half], i);
    }
  }

  // Calls put(row, line, sum) once in the warp for each of its lines.
  template <class Put>
  INLINE void finish(Put put) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kMostRows * kOwnLines; ++i) {
      const int row = i / kOwnLines;
      const int own = i % kOwnLines;
      constexpr int kSpacing = kAcrossLines ? Fetched::kAcross : 1;
      constexpr int kTeam = kAcrossLines ? 32 / kSpacing : 4;
      const float sum =
          team_reduce<kTeam, kSpacing>(sums[row][own], [](float x, float y) { return x + y; });
      if (kAcrossLines && lane < kSpacing) put(row, lane * kPerPiece + own, sum);
      if (!kAcrossLines && lane % 4 == 0) put(row, lane / 4 + own * 8, sum);
    }
  }
};
