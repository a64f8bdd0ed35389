// B for gemm_fma.cuh, if it is codes. At each step a thread fetches a few neighbours in one line,
// and dequantizes them on their way into shared memory.
// Needs, beyond codes.cuh: kTileColumns and kTileDepth.
#pragma once

#include "codes.cuh"

class CodeFetch {
 public:
  INLINE CodeFetch(const Args& a, Index first_column)
      : a_(a), column_(lesser(first_column + line(), columns(a) - 1)) {}

  // One step after another, from 0.
  INLINE void fetch(Index first) {
    const Index k = first + own_depth();
    codes_ = codes_at<kCount>(a_, column_, k);
    if (UIndex(k) % kBlock < kTileDepth) scaling_ = scaling_of(a_, block_at(a_, column_, k));
  }

  // Of the step that was fetched last.
  template <int Pitch>
  INLINE void put(float (&tile)[kTileDepth][Pitch], Index first) const {
    const Scaling by = first + own_depth() < depth(a_) ? scaling_ : Scaling();
#pragma unroll
    for (int i = 0; i < kCount; ++i) tile[own_depth() + i][line()] = number_of(codes_, i, by);
  }

 private:
  static constexpr int kCount = kTileColumns * kTileDepth / kThreads;
  static constexpr int kInLine = kTileDepth / kCount;

  // A warp takes 16 lines. With fewer, its stores would meet in the same banks.
  INLINE static int line() { return threadIdx.x / (16 * kInLine) * 16 + threadIdx.x % 16; }
  INLINE static int own_depth() { return threadIdx.x / 16 % kInLine * kCount; }

  const Args& a_;
  Index column_;
  u64 codes_;
  Scaling scaling_ = {};
};
