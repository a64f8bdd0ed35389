// A GEMM with wgmma. One thread feeds a ring of kStages tiles by TMA, and kGroups warpgroups
// consume it. Blocks are persistent. There are three ways to share work:
//   kAlternate  the warpgroups take whole tiles in turn, so one's epilogue hides behind the
//               other's sums; otherwise they split the rows of each tile
//   kPair       two blocks with neighbouring rows each fetch half of B for both
//   kSplit      that many blocks each sum a part of k for one tile, and then trade their sums
// With kEmulation the consumers cut A in their registers; convert_right.cuh has B.
// Needs, beyond fragments.cuh and pieces.cuh: kTileRows, kTileColumns, kRightIsWeight,
// kPrefetchesRight, kDepthSlices, kParts, kOverlapped, kBorrowsRegisters, wgmma(), and the tensor
// maps of A and B.
#pragma once

#include "cluster.cuh"
#include "fragments.cuh"
#include "hopper.cuh"
#if kHasCodes
#include "codes.cuh"
#endif
#include "convert_right.cuh"
#if kMends
#include "non_finite.cuh"
#endif

constexpr int kTileDepth = 128 / sizeof(Element);
constexpr int kLeftBytes = kTileRows * 128;
constexpr bool kCuts = kEmulation != kUnsplit;
constexpr bool kConverts = kCuts || kHasCodes;
constexpr int kFetchedLine = kHasCodes ? kCodeBytes : 128;
constexpr int kStageBytes =
    kLeftBytes + kConvertedBytes + ceil_div(kTileColumns * kCodeBytes, 1024) * 1024;
constexpr int kSharers = kAlternate ? 1 : kGroups;
constexpr int kGroupRows = kTileRows / kSharers;
constexpr int kPeers = kPair ? 2 : 1;
constexpr bool kRichInRegisters = kBorrowsRegisters && kGroups == 2;
using Sums = Accumulators<kGroupRows / 64, 64, kTileColumns>;

struct Ring {
  u32 base;
  u32 barriers;
  int stage = 0;
  u32 parity = 0;

  INLINE u32 left() const { return base + stage * kStageBytes; }
  INLINE u32 right() const { return left() + kLeftBytes; }
  INLINE u32 full() const { return barriers + stage * 8; }
  INLINE u32 empty() const { return barriers + (kStages + stage) * 8; }
  INLINE u32 turn(int group) const { return barriers + (2 * kStages + group) * 8; }
  INLINE u32 ready() const { return kConverts ? barriers + (2 * kStages + 2 + stage) * 8 : full(); }
  INLINE void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
  INLINE void skip(int steps) {
    parity ^= (stage + steps) / kStages & 1;
    stage = (stage + steps) % kStages;
  }
};

// The tiles, and the steps of k, that this block computes.
struct Work {
  int first_tile;
  int tile_stride;
  int tiles;
  int first_step;
  int steps;

  INLINE explicit Work(const Args& a) {
    first_tile = blockIdx.x / (kSplit * kPeers);
    tile_stride = gridDim.x / (kSplit * kPeers);
    tiles = batches(a) * ceil_div(rows(a), kTileRows * kPeers) * ceil_div(columns(a), kTileColumns);
    const int all = depth(a) / channels(a) * ceil_div(channels(a), kTileDepth);
    const int part = blockIdx.x % kSplit;
    first_step = all * part / kSplit;
    steps = all * (part + 1) / kSplit - first_step;
  }

  INLINE static Tile tile(const Args& a, int index) {
    Tile tile = tile_at<kTileRows * kPeers, kTileColumns>(a, index);
    tile.row += blockIdx.x % kPeers * kTileRows;
    return tile;
  }
};

// A step never straddles two taps. Past a tap's last channel, A's tile is filled with zeros.
struct StepAt {
  int k;
  int channel;
  int tap_z = 0;
  int tap_y;
  int tap_x;

  INLINE StepAt(const Args& a, int step) {
    const u32 per_tap = ceil_div(channels(a), kTileDepth);
    const u32 tap = kRank == 0 ? 0 : u32(step) / per_tap;
    channel = (step - tap * per_tap) * kTileDepth;
    k = tap * channels(a) + channel;
    tap_y = tap / u32(window_axis(a, kRank - 1).size);
    tap_x = tap % u32(window_axis(a, kRank - 1).size);
    if (kRank == 3) tap_z = tap_y / window_axis(a, 1).size, tap_y %= window_axis(a, 1).size;
  }

  // With no division, which would hold up the one thread that feeds the block.
  INLINE void advance(const Args& a) {
    k += kTileDepth, channel += kTileDepth;
    if (kRank == 0 || channel < channels(a)) return;
    k += channels(a) - channel, channel = 0;
    if (++tap_x == window_axis(a, kRank - 1).size) tap_x = 0, ++tap_y;
    if (kRank == 3 && tap_y == window_axis(a, 1).size) tap_y = 0, ++tap_z;
  }
};

INLINE void produce(const Args& a, const Work& work, Ring ring) {
  const auto load_right = [&](const Ring& at, const Tile& tile, int k) {
    arrive_expecting(at.full(), kLeftBytes + kTileColumns * kFetchedLine);
    if (kHasCodes) {
      load_box(at.right() + kConvertedBytes, a.maps[1], at.full(), fetched_at(k), tile.column, 0);
    } else if (kPair) {
      const int half = blockIdx.x % 2 * (kTileColumns / 2);
      broadcast_box(at.right() + half * 128, a.maps[1], at.full(), k, tile.column + half,
                    tile.batch, 3);
    } else {
      load_box(at.right(), a.maps[1], at.full(), k, tile.column, tile.batch);
    }
  };
  const StepAt first(a, work.first_step);

  // Weights need not wait for the previous kernel.
  int early = 0;
  if (kRightIsWeight) {
    const Tile tile = Work::tile(a, work.first_tile);
    early = lesser(kStages, work.steps);
    Ring ahead = ring;
    StepAt at = first;
    for (int step = 0; step < early; ++step, ahead.advance(), at.advance(a)) {
      load_right(ahead, tile, at.k);
    }
    // A larger B would leave the cache again before it is read.
    if (kPrefetchesRight && tile.row == 0) {
      for (int step = early; step < lesser(work.steps, 64); ++step, at.advance(a)) {
        prefetch_box(a.maps[1], fetched_at(at.k), tile.column, tile.batch);
      }
    }
  }
  wait_for_inputs(!kOverlapped);

  for (int index = work.first_tile; index < work.tiles; index += work.tile_stride) {
    const Tile tile = Work::tile(a, index);
    const WindowAxis z = window_axis(a, kRank - 3);
    const WindowAxis y = window_axis(a, kRank - 2);
    const WindowAxis x = window_axis(a, kRank - 1);
    const Index row = lesser(tile.row, rows(a) - 1);
    const Reach origin = reach_of_row(a, 0, row);
    const int image = row / (z.output * y.output * x.output);
    const int first_channel = tile.batch * channels(a);
    StepAt at = first;
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, --early, ring.advance(), at.advance(a)) {
      if (early <= 0) {
        wait_for_phase(ring.empty(), ring.parity ^ 1);
        load_right(ring, tile, at.k);
      }
      if (kRank == 0) {
        load_box(ring.left(), a.maps[0], ring.full(), at.channel, tile.row, tile.batch);
      } else {
        const u16 taps[] = {u16(at.tap_x * x.dilation), u16(at.tap_y * y.dilation),
                            u16(at.tap_z * z.dilation)};
        load_window_cells(ring.left(), a.maps[0], ring.full(), first_channel + at.channel,
                          origin.cell, image, taps);
      }
    }
  }
  // Blocks that wait for this kernel would keep those of other runs off the GPU.
  if (kOverlapped) wait_for_inputs();
}

INLINE void release(u32 empty) {
  if (!kPair) {
    if (threadIdx.x % 128 == 0) arrive(empty);
  } else if (threadIdx.x % 64 == 0) {
    arrive_in_block(empty, threadIdx.x / 64 % 2);
  }
}

INLINE void convert(const Args& a, const Work& work, Ring ring, u8* memory) {
  Converter converter(a, threadIdx.x - (kThreads - kConverters));
  for (int index = work.first_tile; index < work.tiles; index += work.tile_stride) {
    converter.start(Work::tile(a, index), work.first_step * kTileDepth);
#pragma unroll 1
    for (int step = 0; step < work.steps; ++step, ring.advance()) {
      wait_for_phase(ring.full(), ring.parity);
      converter.convert(reinterpret_cast<uint4*>(memory + ring.stage * kStageBytes + kLeftBytes));
      publish_to_async_proxy();
      __syncwarp();
      if (threadIdx.x % 32 == 0) arrive(ring.ready());
    }
  }
}

#if kEmulation != kUnsplit
INLINE void sum_tile(Sums& sums, Ring& ring, int steps, int first_row) {
  const int lane = threadIdx.x % 32;
  const int line = first_row + threadIdx.x % 128 / 32 * 16 + lane % 16;
  float part[kTileColumns / 2] = {};
  sums = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    wait_for_phase(ring.ready(), ring.parity);
    LeftOperand x[kDepthSlices];
#pragma unroll
    for (int slice = 0; slice < kDepthSlices; ++slice) {
      load_matrices(x[slice].high,
                    ring.left() + line * 128 + ((2 * slice + lane / 16) ^ lane % 8) * 16);
    }
#pragma unroll
    for (LeftOperand& slice : x) slice.cut(), pin_registers(slice.high), pin_registers(slice.rest);
    const u64 high = matrix_descriptor(ring.right());
    const u64 rest = matrix_descriptor(ring.right() + kRightChunks * 16);
    begin_wgmma();
    // The small terms come first, while the sum is too small to truncate them.
#pragma unroll
    for (int slice = 0; slice < kDepthSlices; ++slice) {
      if (kEmulation == kThreeTf32) {
        wgmma(part, x[slice].rest, high + slice * 2, slice > 0);
        wgmma(part, x[slice].high, rest + slice * 2, true);
      } else {
        wgmma_bf16(part, x[slice].rest, rest + slice * 2, slice > 0);
      }
    }
#pragma unroll
    for (int slice = 0; slice < kDepthSlices; ++slice) {
      wgmma(part, x[slice].high, high + slice * 2, true);
    }
    commit_wgmma();
    wait_for_wgmma<0>();
    pin_registers(part);
    release(ring.empty());
#pragma unroll
    for (int i = 0; i < kTileColumns / 2; ++i) sums.sums[0][i] += part[i];
  }
}
#else
// Waits for the ring's stage, and starts its products. They replace the sums, unless it `adds`.
INLINE void start_products(Sums& sums, const Ring& ring, int first_row, bool adds) {
  wait_for_phase(ring.ready(), ring.parity);
  const u64 x = matrix_descriptor(ring.left() + first_row * 128);
  const u64 y = matrix_descriptor(ring.right());
  begin_wgmma();
#pragma unroll
  for (int slice = 0; slice < kDepthSlices; ++slice) {
#pragma unroll
    for (int block = 0; block < kGroupRows / 64; ++block) {
      wgmma(sums.sums[block], x + (block * 64 * 128 + slice * 32) / 16, y + slice * 32 / 16,
            adds || slice > 0);
    }
  }
  commit_wgmma();
}

#ifdef FLOAT8_RIGHT
// The tensor cores keep some 14 bits of these sums, so each step's are added up outside them.
INLINE void sum_tile(Sums& sums, Ring& ring, int steps, int first_row) {
  Sums part = {};
  sums = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    start_products(part, ring, first_row, false);
    wait_for_wgmma<0>();
#pragma unroll
    for (auto& block : part.sums) pin_registers(block);
    release(ring.empty());
#pragma unroll
    for (int block = 0; block < kGroupRows / 64; ++block) {
#pragma unroll
      for (int i = 0; i < kTileColumns / 2; ++i) sums.sums[block][i] += part.sums[block][i];
    }
  }
}
#else
INLINE void sum_tile(Sums& sums, Ring& ring, int steps, int first_row) {
  u32 previous = 0;
#pragma unroll 1
  for (int step = 0; step < steps; ++step, ring.advance()) {
    start_products(sums, ring, first_row, step > 0);
    wait_for_wgmma<1>();
    if (step > 0) release(previous);
    previous = ring.empty();
  }
  if (kAlternate && threadIdx.x % 128 == 0) arrive(ring.turn(1 - threadIdx.x / 128));
  wait_for_wgmma<0>();
#pragma unroll
  for (auto& block : sums.sums) pin_registers(block);
  release(previous);
}
#endif
#endif

INLINE void mend(const Args& a, const Work& work, Sums& sums, const Tile& corner) {
#if kMends
  mend_non_finite(a, sums, corner, StepAt(a, work.first_step).k,
                  lesser<Index>(StepAt(a, work.first_step + work.steps).k, depth(a)));
#endif
}

// One block adds up what a cluster of kParts would, in the same order.
INLINE void sum_parts(Sums& total, Ring& ring, int steps, int first_row) {
  total = {};
#pragma unroll 1
  for (int part = 0; part < kParts; ++part) {
    Sums sums;
    sum_tile(sums, ring, steps * (part + 1) / kParts - steps * part / kParts, first_row);
#pragma unroll
    for (int block = 0; block < kGroupRows / 64; ++block) {
#pragma unroll
      for (int i = 0; i < kTileColumns / 2; ++i)
        total.sums[block][i] = fn::add(total.sums[block][i], sums.sums[block][i]);
    }
  }
}

INLINE Tile warp_corner(Tile tile, int thread) {
  tile.row += (kAlternate ? 0 : thread / 128 * kGroupRows) + thread % 128 / 32 * 16;
  return tile;
}

INLINE void consume(const Args& a, const Work& work, Ring ring) {
  constexpr bool kHasRegistersToSpare =
      kCuts ? kGroups == 1 && Sums::kFragments <= 2 : Sums::kFragments <= 4 || kBorrowsRegisters;
  const int group = threadIdx.x / 128;
  u32 turn_parity = group ^ 1;
  if (kAlternate) ring.skip(group * work.steps);
  wait_for_inputs(!kOverlapped);
  for (int index = work.first_tile + (kAlternate ? group * work.tile_stride : 0);
       index < work.tiles; index += (kAlternate ? 2 : 1) * work.tile_stride) {
    const Tile corner = warp_corner(Work::tile(a, index), threadIdx.x);
    Epilogue<Sums, kRichInRegisters ? 6 : 4> epilogue(a, corner);
    if (kHasRegistersToSpare) epilogue.start();
    if (kAlternate) {
      wait_for_phase(ring.turn(group), turn_parity);
      turn_parity ^= 1;
    }
    Sums sums;
    if (kParts > 1) {
      sum_parts(sums, ring, work.steps, group * kGroupRows);
    } else {
      sum_tile(sums, ring, work.steps, kAlternate ? 0 : group * kGroupRows);
    }
    if (kAlternate) ring.skip(work.steps);
    mend(a, work, sums, corner);
    if (!kHasRegistersToSpare) epilogue.start();
    epilogue.finish(sums);
  }
}

// Each block of the cluster owns a share of the tile's fragments, is sent the others' sums for
// it, and adds them in the order of k.
INLINE void consume_split(const Args& a, const Work& work, Ring ring, FourSums* inbox) {
  constexpr int kConsumers = kGroups * 128;
  constexpr int kShare = Sums::kFragments * kConsumers / kSplit;
  constexpr int kRounds = ceil_div(kShare, kConsumers);
  const int part = blockIdx.x % kSplit;
  const Tile tile = Work::tile(a, work.first_tile);
  const auto origin = [&](int round) {
    const int unit = part * kShare + (round * kConsumers + threadIdx.x) % kShare;
    return Sums::origin_of(unit / kConsumers, warp_corner(tile, unit % kConsumers), unit % 32);
  };
  wait_for_inputs(!kOverlapped);
  Outlet<8> outlets[kRounds];
#pragma unroll
  for (int i = 0; i < kRounds; ++i) outlets[i].load(a, origin(i), FragmentColumns());

  Sums sums;
  sum_tile(sums, ring, work.steps, threadIdx.x / 128 * kGroupRows);
  mend(a, work, sums, warp_corner(tile, threadIdx.x));
  cluster_wait();
#pragma unroll
  for (int fragment = 0; fragment < Sums::kFragments; ++fragment) {
    const int unit = fragment * kConsumers + threadIdx.x;
    FourSums* to = in_block(inbox + part * 2 * kShare + unit % kShare, unit / kShare);
    Sum v[8];
    sums.extract(fragment, v);
    to[0] = {v[0], v[1], v[2], v[3]};
    to[kShare] = {v[4], v[5], v[6], v[7]};
  }
  cluster_arrive();
  cluster_wait();

#pragma unroll
  for (int i = 0; i < kRounds; ++i) {
    const int unit = i * kConsumers + threadIdx.x;
    if (unit >= kShare) break;
    Sum total[8] = {};
#pragma unroll
    for (int half = 0; half < 2 * kSplit; ++half) {
      add_four(total + half % 2 * 4, inbox[half * kShare + unit]);
    }
    outlets[i].store(a, origin(i), total, FragmentColumns());
  }
}

template <int Split = kSplit>
INLINE void run(const Args& a) {
  extern __shared__ __align__(1024) u8 memory[];
  u8* const inbox = memory + kStages * kStageBytes;
  const Ring ring{shared_address(memory),
                  shared_address(inbox) + (kSplit > 1 ? kTileRows * kTileColumns * 4 : 0)};
  if (threadIdx.x == kGroups * 128) {
    prefetch_map(a.maps[0]);
    prefetch_map(a.maps[1]);
    for (Ring at = ring; at.parity == 0; at.advance()) {
      init_barrier(at.full(), 1);
      init_barrier(at.empty(), kSharers * kPeers);
      if (kConverts) init_barrier(at.ready(), kConverters / 32);
    }
    init_barrier(ring.turn(0), 1);
    init_barrier(ring.turn(1), 1);
    publish_barriers();
  }
  __syncthreads();
  // A block may be written to only once it has started, and until it ends.
  if (kSplit > 1 || kPair) cluster_arrive();
  if (kPair) cluster_wait();

  const Work work(a);
  if (threadIdx.x >= kGroups * 128) {
    if (kBorrowsRegisters) give_up_registers<kConverts ? 56 : kGroups == 2 ? 40 : 32>();
    if (threadIdx.x == kGroups * 128) produce(a, work, ring);
    if (kConverts && threadIdx.x >= kGroups * 128 + 32) convert(a, work, ring, memory);
    __syncwarp();
    if (kSplit > 1) cluster_wait();
    if (kSplit > 1 || kPair) cluster_arrive(), cluster_wait();
  } else {
    if (kBorrowsRegisters) claim_registers<(kGroups == 2 ? 232 : 160) - (kConverts ? 8 : 0)>();
    if constexpr (Split > 1) {
      consume_split(a, work, ring, reinterpret_cast<FourSums*>(inbox));
    } else {
      consume(a, work, ring);
      if (kPair) cluster_arrive(), cluster_wait();
    }
  }
}
