// A GEMM with mma.sync, fed through a ring of kStages tiles. Both operands are
// contiguous along k. Needs, beyond fragments.cuh: kTileRows, kTileColumns, kChunks (of 16 bytes
// along k in a stage), kWarpsAcross, kStages, kRightIsWeight, right(a), right_line(a, ...), and
// kSplit: so many blocks each sum a part of k for one tile, and meet in workspace.cuh.
#pragma once

#include "copies.cuh"
#include "fragments.cuh"
#include "pieces.cuh"
#if kHasCodes
#include "codes_mma.cuh"
#else
constexpr int kRightBytes = kTileColumns * kChunks * 16;
#endif
#if kMends
#include "non_finite.cuh"
#endif

// Spreads the same chunk of eight neighbouring lines over all the banks.
INLINE u32 swizzled(int line, int chunk) {
  return (line * kChunks + (chunk ^ (line * kChunks / 8 % kChunks))) * 16;
}

#if kSplit > 1
// Gives the last block of a tile the whole sums, and the others false.
template <class Sums>
INLINE bool gather_parts(const Args& a, Sums& sums, Index tile, int rank) {
  constexpr int kVectors = sizeof(Sums) / 16;
  constexpr int kInBlock = sizeof(sums.sums[0]) / 16;
  const auto own = [&](int i) { return sums.sums[i / kInBlock] + i % kInBlock * 4; };
  float4* const parts = parts_of(a, tile, kSplit * kVectors * kThreads) + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    __stcg(parts + (rank * kVectors + i) * kThreads,
           bit_cast<float4>(FourSums{own(i)[0], own(i)[1], own(i)[2], own(i)[3]}));
  }
  if (!is_last_to_arrive(a, tile, kSplit)) return false;
  sums = {};
#pragma unroll(kVectors* kSplit <= 32 ? kSplit : 1)
  for (int other = 0; other < kSplit; ++other) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      add_four(own(i), bit_cast<FourSums>(__ldcg(parts + (other * kVectors + i) * kThreads)));
    }
  }
  return true;
}
#else
constexpr int kMostSplitSums = 0;
#endif

INLINE void run(const Args& a) {
  constexpr int kPerChunk = 16 / sizeof(Element);
  constexpr int kTileDepth = kChunks * kPerChunk;
  constexpr int kLinesAtOnce = kThreads / kChunks;
  constexpr int kLeftCopies = ceil_div(kTileRows, kLinesAtOnce);
  constexpr int kLeftBytes = kTileRows * kChunks * 16;
  constexpr int kStageBytes = kLeftBytes + kRightBytes;
  constexpr int kWarpRows = kTileRows / (kThreads / 32 / kWarpsAcross);
  constexpr int kWarpColumns = kTileColumns / kWarpsAcross;
  using Sums = Accumulators<kWarpRows / 16, 16, kWarpColumns>;
  extern __shared__ __align__(128) u8 ring[];
  const u32 left_ring = shared_address(ring);
  const u32 right_ring = left_ring + kLeftBytes;

  const Index tile_index = blockIdx.x / kSplit;
  const int rank = blockIdx.x % kSplit;
  // One block takes all of a tile for which the workspace has no room.
  const bool is_split = kSplit > 1 && tile_index < kMostSplitSums;
  if (!is_split && rank > 0) return;
  const Tile tile = tile_at<kTileRows, kTileColumns>(a, tile_index);
  const int chunk = threadIdx.x % kChunks;
  const int first_line = threadIdx.x / kChunks;
  Reach row_reach[kLeftCopies];
#pragma unroll
  for (int i = 0; i < kLeftCopies; ++i) {
    const Index row = tile.row + first_line + i * kLinesAtOnce;
    row_reach[i] = reach_of_row(a, tile.batch, lesser(row, rows(a) - 1));
  }

  const int all_steps = ceil_div(depth(a), kTileDepth);
  const int first_step = is_split ? all_steps * rank / kSplit : 0;
  const int steps = is_split ? all_steps * (rank + 1) / kSplit - first_step : all_steps;
  const auto left_of = [&](int step) {
    return [&, step](auto copy) {
      const Index k = (first_step + step) * kTileDepth + chunk * kPerChunk;
      const Reach reach = reach_of_depth(a, k);
#pragma unroll
      for (int i = 0; i < kLeftCopies; ++i) {
        const int line = first_line + i * kLinesAtOnce;
        if (kTileRows % kLinesAtOnce != 0 && line >= kTileRows) break;
        const bool valid = k < depth(a) && is_inside(a, row_reach[i], reach);
        copy(i, left_ring + step % kStages * kStageBytes + swizzled(line, chunk),
             left(a) + (valid ? row_reach[i].offset + reach.offset : 0), valid);
      }
    };
  };
  Copies<kLeftCopies> left_copies;
  // With one stage there is one step. Copies that pass through registers have at most two stages.
  constexpr int kLead = greater(kStages - 1, 1);
#if kHasCodes
  CodeCopies right_copies(a, tile.column);
  CodeCopies::Held scalings[kLead];
  const auto start_right = [&](int step, int place) {
    scalings[place] = right_copies.start(right_ring + step % kStages * kStageBytes,
                                         (first_step + step) * kTileDepth);
  };
  const auto land_right = [&](int step, int place) {
    right_copies.land(ring + kLeftBytes + step % kStages * kStageBytes,
                      (first_step + step) * kTileDepth, scalings[place]);
  };
#else
  constexpr int kRightCopies = ceil_div(kTileColumns, kLinesAtOnce);
  Index right_start[kRightCopies];
#pragma unroll
  for (int i = 0; i < kRightCopies; ++i) {
    right_start[i] = right_line(a, tile.batch, tile.column + first_line + i * kLinesAtOnce);
  }
  const auto right_of = [&](int step) {
    return [&, step](auto copy) {
      const Index k = (first_step + step) * kTileDepth + chunk * kPerChunk;
#pragma unroll
      for (int i = 0; i < kRightCopies; ++i) {
        const int line = first_line + i * kLinesAtOnce;
        if (kTileColumns % kLinesAtOnce != 0 && line >= kTileColumns) break;
        copy(i, right_ring + step % kStages * kStageBytes + swizzled(line, chunk),
             right(a) + right_start[i] + (k < depth(a) ? k : 0), k < depth(a));
      }
    };
  };
  Copies<kRightCopies> right_copies;
  const auto start_right = [&](int step, int /*place*/) { right_copies.start(right_of(step)); };
  const auto land_right = [&](int step, int /*place*/) { right_copies.land(right_of(step)); };
#endif
  const auto land = [&](int step, int place) {
    left_copies.land(left_of(step));
    land_right(step, place);
  };

  if (!kRightIsWeight) wait_for_inputs();
#pragma unroll
  for (int step = 0; step < kLead; ++step) {
    if (step < steps) start_right(step, step);
  }
  if (kRightIsWeight) wait_for_inputs();
#pragma unroll
  for (int step = 0; step < kLead; ++step) {
    if (step < steps) left_copies.start(left_of(step));
    commit_copies();
  }
#pragma unroll
  for (int step = 0; step < kLead; ++step) {
    if (step < steps) land(step, step);
  }

  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 32 / kWarpsAcross * kWarpRows;
  const int warp_column = threadIdx.x / 32 % kWarpsAcross * kWarpColumns;
  constexpr bool kHasRegistersToSpare = Sums::kFragments <= 4;
  const Tile corner = {tile.batch, tile.row + warp_row, tile.column + warp_column};
  Epilogue<Sums, 4> epilogue(a, corner);
  if (kHasRegistersToSpare) epilogue.start();
  Sums sums = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kLead - 1>();
    __syncthreads();
    const bool fetches = kStages > 1 && step + kLead < steps;
    if (fetches) {
      left_copies.start(left_of(step + kLead));
      start_right(step + kLead, 0);
    }
    commit_copies();
    const u32 stage = step % kStages * kStageBytes;
#if kHasCodes
    CodeFragments<kWarpColumns / 8> fragments(ring + stage + kLeftBytes, warp_column,
                                              (first_step + step) * kTileDepth);
#endif
#pragma unroll
    for (int pair = 0; pair < kChunks; pair += 2) {
      LeftOperand x[kWarpRows / 16];
#pragma unroll
      for (int m = 0; m < kWarpRows / 16; ++m) {
        load_matrices(x[m].high, left_ring + stage +
                                     swizzled(warp_row + m * 16 + lane % 16, pair + lane / 16));
        x[m].cut();
      }
#pragma unroll
      for (int n = 0; n < kWarpColumns / 16; ++n) {
        RightOperand y;
#if kHasCodes
        fragments.load(y.high, pair, n * 2);
#else
        const int line = warp_column + n * 16 + lane / 16 * 8 + lane % 8;
        load_matrices(y.high, right_ring + stage + swizzled(line, pair + lane / 8 % 2));
#endif
        y.cut();
#pragma unroll
        for (int m = 0; m < kWarpRows / 16; ++m) multiply_add(&sums.sums[m][n * 8], x[m], y);
      }
    }
    if (fetches) land(step + kLead, 0);
  }
#if kMends
  mend_non_finite(a, sums, corner, Index(first_step) * kTileDepth,
                  lesser(Index(first_step + steps) * kTileDepth, depth(a)));
#endif
#if kSplit > 1
  if (is_split && !gather_parts(a, sums, tile_index, rank)) return;
#endif
  if (!kHasRegistersToSpare) epilogue.start();
  epilogue.finish(sums);
}
