// A mixed-input GEMM with wgmma: 16-bit floats times blocks of codes. wgmma takes only its left
// operand from registers, so this computes the transposed result, as Machete does. Each warpgroup
// dequantizes kBlocks blocks of 64 columns of B in registers, and A's rows are the instruction's n,
// which can be as few as 8.
//
// Two threads feed two rings by TMA: lines of 128 bytes of codes, and the shorter steps of A.
// A cluster of kSplit blocks shares one tile, and each sums a part of k.
// Needs, beyond codes_wgmma.cuh: kTileRows, kGroups, kLeftStages, kCodeStages, kSplit,
// kWeightsAreConstant, kBorrowsRegisters, wgmma(), and the tensor maps of A and of the codes.
#pragma once

#include "cluster.cuh"
#include "codes_wgmma.cuh"
#include "hopper.cuh"

constexpr int kConsumers = kGroups * 128;
constexpr int kTileColumns = kGroups * kBlocks * 64;
constexpr int kStepDepth = 64;
// Of the sums in shared memory. With this gap, a warp's stores meet in no bank.
constexpr int kPitch = kTileColumns + 4;

template <int Stages, int Bytes>
struct Ring {
  static constexpr int kBytes = Stages * Bytes;
  u32 base;
  u32 barriers;
  int stage = 0;
  u32 parity = 0;

  INLINE u32 data() const { return base + stage * Bytes; }
  INLINE u32 full() const { return barriers + stage * 16; }
  INLINE u32 empty() const { return full() + 8; }
  INLINE void advance() {
    if (++stage == Stages) stage = 0, parity ^= 1;
  }

  INLINE void initialize(int readers) const {
    for (Ring at = *this; at.parity == 0; at.advance()) {
      init_barrier(at.full(), 1);
      init_barrier(at.empty(), readers);
    }
  }

  // With boxes of 128 bytes of each line, from `first` on.
  INLINE void feed(const TensorMap& map, int first, int stride, int boxes, int line, int batch) {
#pragma unroll 1
    for (int box = 0; box < boxes; ++box, advance()) {
      wait_for_phase(empty(), parity ^ 1);
      arrive_expecting(full(), Bytes);
      load_box(data(), map, full(), first + box * stride, line, batch);
    }
  }
};
using LeftRing = Ring<kLeftStages, kTileRows * 128>;
using CodeRing = Ring<kCodeStages, kTileColumns * 128>;
using Sums = float[kBlocks][kTileRows / 2];

INLINE void sum_lines(const Args& a, Sums& sums, const Tile& tile, int first_line, int lines,
                      LeftRing left, CodeRing right) {
  constexpr int kSlices = kRunDepth / 16;
  constexpr int kRuns = kLineDepth / kRunDepth;
  constexpr int kPieceRuns = kRuns / 8;
  constexpr int kStepRuns = kStepDepth / kRunDepth;
  const int lane = threadIdx.x % 32;
  LineScalings next;
  next.load(a, tile.column, first_line * kLineDepth);
  // The tensor cores read one run while the next is dequantized.
  u32 weights[2][kBlocks][kSlices][4];
  u32 finished = 0;
#pragma unroll 1
  for (int line = 0; line < lines; ++line, right.advance()) {
    const LineScalings scalings = next;
    next.load(a, tile.column, (first_line + line + 1) * kLineDepth);
    wait_for_phase(right.full(), right.parity);
    LineCodes codes;
    codes.load(right.data(), 0);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      auto& own = weights[run % 2];
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const Scaling by = scalings.of_run(i, run);
#pragma unroll
        for (int chunk = 0; chunk < 2 * kSlices; ++chunk) {
          own[i / 2][chunk / 2][chunk % 2 * 2 + i % 2] = dequantize(
              codes.of(i, run / kPieceRuns), run % kPieceRuns * 2 * kSlices + chunk, lane % 4, by);
        }
      }
      if (run + 1 < kRuns && (run + 1) % kPieceRuns == 0)
        codes.load(right.data(), (run + 1) / kPieceRuns);
      if (run % kStepRuns == 0) wait_for_phase(left.full(), left.parity);
      const u64 rows = matrix_descriptor(left.data()) + run % kStepRuns * kSlices * 2;
#pragma unroll
      for (int i = 0; i < kBlocks * kSlices; ++i) pin_registers(own[i / kSlices][i % kSlices]);
      begin_wgmma();
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          wgmma(sums[block], own[block][slice], rows + slice * 2, line > 0 || run + slice > 0);
        }
      }
      commit_wgmma();
      wait_for_wgmma<1>();
      if (run % kStepRuns == 0 && finished != 0 && lane == 0) arrive(finished);
      if (run % kStepRuns == kStepRuns - 1) finished = left.empty(), left.advance();
    }
    if (lane == 0) arrive(right.empty());
  }
  wait_for_wgmma<0>();
#pragma unroll
  for (auto& block : sums) pin_registers(block);
}

INLINE void meet_consumers() { asm volatile("bar.sync 1, %0;" ::"n"(kConsumers) : "memory"); }

// Each block turns its sums back in shared memory. It then takes a share of the tile, and adds up
// the cluster's parts of that in the order of k.
INLINE void finish(const Args& a, const Sums& sums, const Tile& tile, float* staged) {
  constexpr int kAcross = kTileColumns / 8;
  constexpr int kStride = kSplit * kConsumers;
  constexpr int kAtOnce = lesser(ceil_div(kTileRows * kAcross, kStride), kSplit > 2 ? 2 : 4);
  const int units = lesser<Index>(rows(a) - tile.row, kTileRows) * kAcross;
  const auto origin = [&](u32 unit) {
    return Tile{tile.batch, tile.row + Index(unit / kAcross),
                tile.column + Index(unit % kAcross * 8)};
  };
  const auto in_order = [](int i) { return i; };
  const int own = blockIdx.x % kSplit * kConsumers + threadIdx.x;
  wait_for_inputs();
  meet_consumers();
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
    for (int i = 0; i < kTileRows / 2; ++i) {
      const int row = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
      staged[row * kPitch + own_column(block * 2 + i / 2 % 2)] = sums[block][i];
    }
  }
  if (kSplit > 1) cluster_arrive();
  Outlet<8> outlets[kAtOnce];
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) outlets[i].load(a, origin(own + i * kStride), in_order);
  kSplit > 1 ? cluster_wait() : meet_consumers();

#pragma unroll 1
  for (int first = own; first < units; first += kAtOnce * kStride) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int unit = first + i * kStride;
      if (unit >= units) break;
      const auto* const at =
          reinterpret_cast<const Pack<float, 4>*>(staged + unit / kAcross * kPitch) +
          unit % kAcross * 2;
      float total[8] = {};
#pragma unroll
      for (int half = 0; half < 2 * kSplit; ++half) {
        const Pack<float, 4> part = (kSplit > 1 ? in_block(at, half / 2) : at)[half % 2];
#pragma unroll
        for (int j = 0; j < 4; ++j) total[half % 2 * 4 + j] += part[j];
      }
      outlets[i].store(a, origin(unit), total, in_order);
      if (unit + kAtOnce * kStride < units) {
        outlets[i].load(a, origin(unit + kAtOnce * kStride), in_order);
      }
    }
  }
}

INLINE void run(const Args& a) {
  extern __shared__ __align__(1024) u8 memory[];
  const u32 base = shared_address(memory);
  const u32 barriers = base + greater(LeftRing::kBytes + CodeRing::kBytes, kTileRows * kPitch * 4);
  CodeRing right{base, barriers};
  LeftRing left{base + CodeRing::kBytes, barriers + kCodeStages * 16};
  if (threadIdx.x == kConsumers) {
    prefetch_map(a.maps[0]);
    prefetch_map(a.maps[1]);
    left.initialize(kConsumers / 32);
    right.initialize(kConsumers / 32);
    publish_barriers();
  }
  __syncthreads();
  if (!kWeightsAreConstant) wait_for_inputs();

  const Tile tile = tile_at<kTileRows, kTileColumns>(a, blockIdx.x / kSplit);
  const int all = ceil_div(depth(a), kLineDepth);
  const int part = blockIdx.x % kSplit;
  const int first_line = all * part / kSplit;
  const int lines = all * (part + 1) / kSplit - first_line;
  // The shuffle shows the compiler that no warp diverges here. It would else serialise the wgmmas.
  if (__shfl_sync(0xFFFFFFFF, threadIdx.x / 128, 0) == kGroups) {
    if (kBorrowsRegisters) give_up_registers<40>();
    if (threadIdx.x == kConsumers) {
      right.feed(a.maps[1], first_line * 128, 128, lines, tile.column, 0);
    } else if (threadIdx.x == kConsumers + 32) {
      wait_for_inputs();
      left.feed(a.maps[0], first_line * kLineDepth, kStepDepth, lines * (kLineDepth / kStepDepth),
                tile.row, tile.batch);
    }
    __syncwarp();
    if (kSplit > 1) cluster_arrive(), cluster_wait(), cluster_arrive(), cluster_wait();
  } else {
    if (kBorrowsRegisters) claim_registers<232>();
    Sums sums;
    sum_lines(a, sums, tile, first_line, lines, left, right);
    finish(a, sums, tile, reinterpret_cast<float*>(memory));
    // A block's memory may be read only until it ends.
    if (kSplit > 1) cluster_arrive(), cluster_wait();
  }
}
