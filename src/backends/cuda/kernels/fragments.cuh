// Storing tensor-core accumulators. In each block of 32 columns a thread holds eight sums of a
// row, two from each block of 8. If B's rows are interleaved to match, those eight are neighbours
// in the result, and go out as one vector with no trip through shared memory.
// Needs, beyond gemm.cuh: kInterleaved.
#pragma once

#include "gemm.cuh"
#include "interleave.cuh"

struct FragmentColumns {
  INLINE int operator()(int i) const { return kInterleaved ? i : i / 2 * 8 + i % 2; }
};

// How blocks hand each other their parts of a sum.
using FourSums = Pack<Sum, 4>;

INLINE void add_four(Sum* to, FourSums more) {
#pragma unroll
  for (int i = 0; i < 4; ++i) to[i] = fn::add(to[i], more[i]);
}

// A warp's sums: Blocks blocks of 16 rows, BlockStride rows apart, by Columns columns.
template <int Blocks, int BlockStride, int Columns>
struct Accumulators {
  static constexpr int kFragments = Blocks * 2 * (Columns / 32);
  // The order of both mma and wgmma: for each 8 columns, two sums of a row and two of row + 8.
  Sum sums[Blocks][Columns / 2];

  INLINE static Tile origin_of(int fragment, const Tile& corner, int lane) {
    const int line = fragment / (Columns / 32);
    return {corner.batch, corner.row + line / 2 * BlockStride + line % 2 * 8 + lane / 4,
            corner.column + fragment % (Columns / 32) * 32 + lane % 4 * (kInterleaved ? 8 : 2)};
  }

  INLINE void extract(int fragment, Sum* values) const {
    const int line = fragment / (Columns / 32);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      values[i] = sums[line / 2][fragment % (Columns / 32) * 16 + i / 2 * 4 + line % 2 * 2 + i % 2];
    }
  }
};

// Keeps the reads of Ahead fragments in flight. Calling `start` before the sums are ready hides
// the first of them altogether.
template <class Sums, int Ahead>
class Epilogue {
 public:
  INLINE Epilogue(const Args& a, const Tile& corner) : a_(a), corner_(corner) {}

  INLINE void start() {
#pragma unroll
    for (int i = 0; i < kAhead; ++i) outlets_[i].load(a_, origin(i), FragmentColumns());
  }

  INLINE void finish(const Sums& sums) {
#pragma unroll
    for (int i = 0; i < Sums::kFragments; ++i) {
      const Outlet<8> outlet = outlets_[i % kAhead];
      if (i + kAhead < Sums::kFragments) {
        outlets_[i % kAhead].load(a_, origin(i + kAhead), FragmentColumns());
      }
      Sum values[8];
      sums.extract(i, values);
      outlet.store(a_, origin(i), values, FragmentColumns());
    }
  }

 private:
  static constexpr int kAhead = lesser(Ahead, Sums::kFragments);
  INLINE Tile origin(int fragment) const {
    return Sums::origin_of(fragment, corner_, threadIdx.x % 32);
  }

  const Args& a_;
  Tile corner_;
  Outlet<8> outlets_[kAhead];
};
