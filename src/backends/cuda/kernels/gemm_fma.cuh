// A GEMM on the plain arithmetic units, for any type and any strides. Each thread sums a
// patch of the tile; with kSlices > 1, that many teams each take a part of every step of k.
// Needs, beyond gemm.cuh: kTileRows, kTileColumns, kTileDepth, kPatch, kSlices, kRun,
// kLeftAlongDepth, and B: as codes_fma.cuh has it, or as the expression Right, which
// right_line(a, batch, column) and k index, with kRightAlongDepth.
#pragma once

#include "gemm.cuh"
#if kHasCodes
#include "codes_fma.cuh"
#endif

// Which elements of a Lines x kTileDepth tile a thread fetches. Neighbouring threads follow the
// axis along which the operand is contiguous.
template <int Lines, bool AlongDepth>
struct Fetch {
  static constexpr int kCount = Lines * kTileDepth / kThreads;
  INLINE static int line(int i) {
    return AlongDepth ? threadIdx.x / kTileDepth + i * (kThreads / kTileDepth)
                      : threadIdx.x % Lines;
  }
  INLINE static int k(int i) {
    return AlongDepth ? threadIdx.x % kTileDepth : threadIdx.x / Lines + i * (kThreads / Lines);
  }
};

INLINE void run(const Args& a) {
  using LeftFetch = Fetch<kTileRows, kLeftAlongDepth>;
  constexpr int kAcross = kTileColumns / kPatch;
  constexpr int kDown = kTileRows / kPatch;
  constexpr int kQuads = kPatch / 4;
  __shared__ __align__(16) union {
    struct {
      Sum left[kTileDepth][kTileRows + 4];
      Sum right[kTileDepth][kTileColumns + 4];
    } tiles;
    Sum partial[kSlices > 1 ? kPatch* kPatch : 1][kThreads];
  } shared;

  const Tile tile = tile_at<kTileRows, kTileColumns>(a, blockIdx.x);
  Reach row_reach[LeftFetch::kCount];
#pragma unroll
  for (int i = 0; i < LeftFetch::kCount; ++i) {
    row_reach[i] = reach_of_row(a, tile.batch, lesser(tile.row + LeftFetch::line(i), rows(a) - 1));
  }
  Element next_left[LeftFetch::kCount];
#if kHasCodes
  CodeFetch next_right(a, tile.column);
#else
  using RightFetch = Fetch<kTileColumns, kRightAlongDepth>;
  Right::Loaded next_right[RightFetch::kCount];
  const auto line_of = [&](int i) {
    return right_line(a, tile.batch, lesser(tile.column + RightFetch::line(i), columns(a) - 1));
  };
#endif
  const auto fetch = [&](Index first) {
#pragma unroll
    for (int i = 0; i < LeftFetch::kCount; ++i) {
      const Index k = first + LeftFetch::k(i);
      const Reach step = reach_of_depth(a, k);
      next_left[i] = k < depth(a) && is_inside(a, row_reach[i], step)
                         ? left(a)[row_reach[i].offset + step.offset]
                         : Element();
    }
#if kHasCodes
    next_right.fetch(first);
#else
#pragma unroll
    for (int i = 0; i < RightFetch::kCount; ++i) {
      const Index k = first + RightFetch::k(i);
      if (k < depth(a)) next_right[i] = Right::load(a, line_of(i), k);
    }
#endif
  };

  // A patch is made of quads that lie far apart, which keeps shared reads free of conflicts.
  const int across = threadIdx.x % kAcross * 4;
  const int down = threadIdx.x / kAcross % kDown * 4;
  const int slice = threadIdx.x / (kAcross * kDown);
  Sum sums[kPatch][kPatch] = {};
  Sum earlier[kRun > 0 ? kPatch * kPatch : 1] = {};
  wait_for_inputs();
  fetch(0);
  for (Index first = 0; first < depth(a); first += kTileDepth) {
#pragma unroll
    for (int i = 0; i < LeftFetch::kCount; ++i) {
      shared.tiles.left[LeftFetch::k(i)][LeftFetch::line(i)] = widen(next_left[i]);
    }
#if kHasCodes
    next_right.put(shared.tiles.right, first);
#else
#pragma unroll
    for (int i = 0; i < RightFetch::kCount; ++i) {
      const Index k = first + RightFetch::k(i);
      Sum value = 0;
      if (k < depth(a)) Right::compute(a, next_right[i], kNoAnchor, &value, line_of(i), k);
      shared.tiles.right[RightFetch::k(i)][RightFetch::line(i)] = value;
    }
#endif
    __syncthreads();
    fetch(first + kTileDepth);
#pragma unroll
    for (int step = 0; step < kTileDepth / kSlices; ++step) {
      const int k = step * kSlices + slice;
      Pack<Sum, 4> x[kQuads];
      Pack<Sum, 4> y[kQuads];
#pragma unroll
      for (int q = 0; q < kQuads; ++q) {
        x[q] = load_pack<4>(&shared.tiles.left[k][down + q * kDown * 4]);
        y[q] = load_pack<4>(&shared.tiles.right[k][across + q * kAcross * 4]);
      }
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        const int r = i / kPatch;
        const int c = i % kPatch;
        sums[r][c] = Sum(fn::wrapping(sums[r][c]) +
                         fn::wrapping(x[r / 4][r % 4]) * fn::wrapping(y[c / 4][c % 4]));
      }
    }
    __syncthreads();
    // The error of one chain of additions grows with its length, so a long sum is added up in runs.
    if constexpr (kRun > 0) {
      const bool is_last = first + kTileDepth >= depth(a);
      if (!is_last && UIndex(first + kTileDepth) % greater(kRun, 1) != 0) continue;
#pragma unroll
      for (int i = 0; i < kPatch * kPatch; ++i) {
        Sum& sum = sums[i / kPatch][i % kPatch];
        earlier[kRun > 0 ? i : 0] += sum;
        sum = is_last ? earlier[kRun > 0 ? i : 0] : 0;
      }
    }
  }

  if (kSlices > 1) {
#pragma unroll
    for (int i = 0; i < kPatch * kPatch; ++i) {
      shared.partial[kSlices > 1 ? i : 0][threadIdx.x] = sums[i / kPatch][i % kPatch];
    }
    __syncthreads();
    if (slice != 0) return;
#pragma unroll
    for (int i = 0; i < kPatch * kPatch; ++i) {
      Sum& sum = sums[i / kPatch][i % kPatch];
#pragma unroll
      for (int other = 1; other < kSlices; ++other) {
        sum = fn::add(sum,
                      shared.partial[kSlices > 1 ? i : 0][threadIdx.x + other * kAcross * kDown]);
      }
    }
  }

  const auto in_order = [](int i) { return i; };
#pragma unroll
  for (int i = 0; i < kPatch * kQuads; ++i) {
    const int r = i / kQuads;
    const int q = i % kQuads;
    const Tile at = {tile.batch, tile.row + down + r / 4 * kDown * 4 + r % 4,
                     tile.column + across + q * kAcross * 4};
    Outlet<4> outlet;
    outlet.load(a, at, in_order);
    outlet.store(a, at, &sums[r][q * 4], in_order);
  }
}
