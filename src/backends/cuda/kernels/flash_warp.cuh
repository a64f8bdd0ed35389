// Flash attention in which each warp owns kBlocks * 16 queries, and the block walks over the keys
// that any of them sees. Needs, beyond flash_softmax.cuh: kKeys, kBlocks, and the Multiplier of
// flash_mma.cuh or flash_fma.cuh.
#pragma once

#include "flash_tiles.cuh"

constexpr int kOwnPitch = greater(KeyLines::kPitch, kSumPanels * 128);
constexpr int kStageBytes = kKeys * (KeyLines::kPitch + ValueLines::kPitch);

struct Warp {
  QueryBlock blocks[kBlocks];
  Index head;
  Index first;

  // Keys from `line` on in the stage.
  template <int Keys>
  INLINE void attend_to(const Args& a, const Multiplier& multiplier, const u8* stage, int line,
                        int first_key) {
    float scores[kBlocks][Keys / 2] = {};
    BiasTile<Keys / 2> biases[kBlocks];
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) biases[b].start(a, head, first + b * 16, first_key + line);
    multiplier.score<Keys>(scores, stage + line * KeyLines::kPitch);
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) blocks[b].weigh(a, scores[b], biases[b]);
    multiplier.mix<Keys>(blocks, scores,
                         stage + kKeys * KeyLines::kPitch + line * ValueLines::kPitch);
  }
};

INLINE void run(const Args& a) {
  extern __shared__ __align__(128) u8 memory[];
  u8* const ring = memory + kTileQueries * kOwnPitch;
  KeyRange* const ranges = reinterpret_cast<KeyRange*>(ring + 2 * kStageBytes);
  const QueryTile tile(a);
  const int own = threadIdx.x / 32 * kBlocks * 16;
  Warp warp;
  warp.head = tile.head;
  warp.first = tile.first + own;

  wait_for_inputs();
  const auto query_list =
      KeyLines::list<kTileQueries>(shared_address(memory), tile.first, queries(a),
                                   [&](Index at) { return query_row(a, tile.head, at); });
  KeyLines::Fetch<kTileQueries> query_copies;
  query_copies.start(query_list);
  KeyRange seen = {int(keys(a)), 0};
#pragma unroll
  for (int b = 0; b < kBlocks; ++b) {
    seen = seen.with(warp.blocks[b].start(a, tile.head, warp.first + b * 16));
  }
  KeyRange all = {0, int(keys(a))};
  if (kHasSpans) {
    if (threadIdx.x % 32 == 0) ranges[threadIdx.x / 32] = seen;
    __syncthreads();
    all = joint_range(ranges, 0, kThreads / 32);
  }
  KeyLines::Fetch<kKeys> key_copies;
  ValueLines::Fetch<kKeys> value_copies;
  const auto with_lists = [&](int step, auto act) {
    const u32 stage = shared_address(ring) + step % 2 * kStageBytes;
    const int first_key = all.begin + step * kKeys;
    if (first_key >= all.end) return;
    act(key_copies, KeyLines::list<kKeys>(stage, first_key, all.end,
                                          [&](Index at) { return key_row(a, tile.head, at); }));
    act(value_copies, ValueLines::list<kKeys>(
                          stage + kKeys * KeyLines::kPitch, first_key, all.end,
                          [&](Index at) { return value_row(a, tile.head, at) + first_feature(); }));
  };
  const auto fetch = [&](int step) {
    with_lists(step, [](auto& copies, auto list) { copies.start(list); });
    commit_copies();
  };
  const auto land = [&](int step) {
    with_lists(step, [](auto& copies, auto list) { copies.land(list); });
  };
  fetch(0);
  query_copies.land(query_list);
  land(0);
  fetch(1);
  wait_for_copies<1>();
  __syncthreads();
  const Multiplier multiplier{memory + own * KeyLines::kPitch};

#pragma unroll 1
  for (int step = 0, first_key = all.begin; first_key < all.end; ++step, first_key += kKeys) {
    const u8* const stage = ring + step % 2 * kStageBytes;
    if (seen.meets(first_key, kKeys)) {
      if (first_key + kKeys / 2 < seen.end) {
        warp.attend_to<kKeys>(a, multiplier, stage, 0, first_key);
      } else {
#pragma unroll 1
        for (int line = 0; first_key + line < seen.end; line += 16) {
          warp.attend_to<16>(a, multiplier, stage, line, first_key);
        }
      }
    }
    // One barrier says both that this stage is free and that the other has arrived.
    land(step + 1);
    wait_for_copies<0>();
    __syncthreads();
    fetch(step + 2);
  }
#pragma unroll
  for (int b = 0; b < kBlocks; ++b) {
    warp.blocks[b].write(a, memory + (own + b * 16) * kOwnPitch, 16 * 128, tile.head,
                         warp.first + b * 16);
  }
}
