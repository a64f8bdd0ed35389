// How a warp of gemv.cuh reads its 16 lines of the matrix: at each step, 64 bytes of each,
// straight into registers. A sum does not care in which order k runs, so a thread's 16 bytes can be
// any that lie together. Needs: Element, kBits (an Element's, or a code's), kHasCodes, kDepth,
// kLines, kAcrossLines and line(a, n). For codes, beyond codebook.cuh: kBlock, kScaleRun,
// kHasZeros, kInFragments, scales(a) and zeros(a).
#pragma once

#if !kHasCodes
#define kScaleRun 8
#define kHasZeros 0
#define kHasCodebook 0
#define kInFragments 0
#endif

#include "codebook.cuh"
#include "streaming.cuh"

constexpr int kPerPiece = 128 / kBits;
constexpr int kPieces = kDepth / kPerPiece;

// Sixteen bytes, and what turns codes into numbers.
struct Piece {
  static constexpr int kRuns = greater(kPerPiece / kScaleRun, 1);
  u32 words[4];
  Element scale[kRuns];
  Element zero[kRuns];
};

// Each thread has one piece of two lines. With kAcrossLines the matrix lies as [k][line], and a
// thread has a piece of neighbouring lines at two values of k.
struct Fetched {
  // With kAcrossLines: the threads that cover the 16 lines.
  static constexpr int kAcross = greater(16 / kPerPiece, 1);
  Piece pieces[2];

  INLINE static int piece_at(int step) { return step * 4 + threadIdx.x % 4; }
  INLINE static int k_at(int step, int half) {
    return (step * 2 + half) * (32 / kAcross) + threadIdx.x % 32 / kAcross;
  }

  INLINE void load(const Args& a, Index first_line, int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Piece& into = pieces[half];
      if (kAcrossLines) {
        const Index n = lesser(first_line + Index(threadIdx.x % kAcross * kPerPiece),
                               Index(kLines - kPerPiece));
        stream_weights(into.words,
                       line(a, lesser(k_at(step, half), kDepth - 1)) + n * sizeof(Element));
        continue;
      }
      const Index n =
          lesser(first_line + Index(threadIdx.x % 32 / 4) + half * 8, Index(kLines - 1));
      const int piece = lesser(piece_at(step), kPieces - 1);
      stream_weights(into.words, line(a, n) + piece * 16);
#if kHasCodes
#pragma unroll
      for (int run = 0; run < Piece::kRuns; ++run) {
        const Index block = n * (kDepth / kBlock) + (piece * kPerPiece + run * kScaleRun) / kBlock;
        into.scale[run] = scales(a)[block];
        if (kHasZeros) into.zero[run] = zeros(a)[block];
      }
#endif
    }
  }
};
