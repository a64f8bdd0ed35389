// Flash attention with wgmma. Each warpgroup owns 64 queries. TMA fills a ring of kStages tiles of
// keys and values, and whichever warp is the last to leave a stage asks for its next tile, so no
// warp is spent on that and none waits. One group's softmax overlaps the others' GEMMs.
// Needs, beyond flash_softmax.cuh: kDepth, kKeys, kStages, query_heads(a), group(a), score() for
// 16 and kKeys keys, mix(), and the tensor maps of the queries, keys and values.
#pragma once

#include "flash_softmax.cuh"
#include "hopper.cuh"

// Tiles are panels of 64 features, in lines of 128 bytes.
constexpr int kWarps = kThreads / 32;
constexpr int kDepthPanels = ceil_div(kDepth, 64);
constexpr int kQueryPanelBytes = kTileQueries * 128;
constexpr int kPanelBytes = kKeys * 128;
constexpr int kStageBytes = (kDepthPanels + kSumPanels) * kPanelBytes;

struct Shared {
  // The result leaves through here too.
  u8 queries[greater(kDepthPanels, kSumPanels) * kQueryPanelBytes];
  u8 stages[kStages][kStageBytes];
  u64 queries_arrived;
  u64 arrived[kStages];
  u32 departures[kStages];
  KeyRange ranges[kWarps];
};

template <int Keys>
INLINE void attend_to(const Args& a, QueryBlock& block, u32 query_lines, u32 stage, Index head,
                      Index first, int first_key) {
  float scores[Keys / 2];
  BiasTile<Keys / 2> bias;
  bias.start(a, head, first, first_key);
  const u64 x = matrix_descriptor(query_lines);
  const u64 y = matrix_descriptor(stage);
  begin_wgmma();
#pragma unroll
  for (int slice = 0; slice < ceil_div(kDepth, 16); ++slice) {
    score(scores, x + (slice / 4 * kQueryPanelBytes + slice % 4 * 32) / 16,
          y + (slice / 4 * kPanelBytes + slice % 4 * 32) / 16, slice > 0);
  }
  commit_wgmma();
  wait_for_wgmma<0>();
  pin_registers(scores);

  if (first < queries(a)) block.weigh(a, scores, bias);
  u32 weights[Keys / 16][4];
#pragma unroll
  for (int n = 0; n < Keys / 16; ++n) narrow_weights(weights[n], scores + n * 8);
#pragma unroll
  for (auto& slice : weights) pin_registers(slice);
#pragma unroll
  for (auto& panel : block.sums) pin_registers(panel);

  begin_wgmma();
#pragma unroll
  for (int n = 0; n < Keys / 16; ++n) {
#pragma unroll
    for (int panel = 0; panel < kSumPanels; ++panel) {
      mix(block.sums[panel], weights[n],
          y + ((kDepthPanels + panel) * kPanelBytes + n * 16 * 128) / 16, true);
    }
  }
  commit_wgmma();
  wait_for_wgmma<0>();
#pragma unroll
  for (auto& panel : block.sums) pin_registers(panel);
}

INLINE void run(const Args& a) {
  extern __shared__ __align__(1024) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const QueryTile tile(a);
  const int batch = UIndex(tile.head) / UIndex(query_heads(a));
  const int head = UIndex(tile.head) % UIndex(query_heads(a));
  const int key_head = u32(head) / u32(group(a));
  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(0xFFFFFFFF, threadIdx.x / 32, 0);
  const Index first = tile.first + warp * 16;
  if (threadIdx.x == 0) {
#pragma unroll
    for (int i = 0; i < 3; ++i) prefetch_map(a.maps[i]);
    init_barrier(shared_address(&shared.queries_arrived), 1);
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) {
      init_barrier(shared_address(&shared.arrived[stage]), 1);
      shared.departures[stage] = 0;
    }
    publish_barriers();
  }
  __syncthreads();

  wait_for_inputs();
  if (threadIdx.x == 0) {
    const u32 barrier = shared_address(&shared.queries_arrived);
    arrive_expecting(barrier, kDepthPanels * kQueryPanelBytes);
#pragma unroll
    for (int panel = 0; panel < kDepthPanels; ++panel) {
      load_box(shared_address(shared.queries) + panel * kQueryPanelBytes, a.maps[0], barrier,
               panel * 64, tile.first, head, batch);
    }
  }
  QueryBlock block;
  const KeyRange own = block.start(a, tile.head, first);
  KeyRange all = {0, int(keys(a))};
  KeyRange seen = tile.first + warp / 4 * 64 < queries(a) ? all : KeyRange{};
  if (kHasSpans) {
    if (threadIdx.x % 32 == 0) shared.ranges[warp] = own;
    __syncthreads();
    all = joint_range(shared.ranges, 0, kWarps);
    seen = joint_range(shared.ranges, warp / 4 * 4, 4);
  }

  const auto fetch = [&](int stage, int first_key) {
    if (first_key >= all.end) return;
    const u32 barrier = shared_address(&shared.arrived[stage]);
    arrive_expecting(barrier, kStageBytes);
#pragma unroll
    for (int panel = 0; panel < kDepthPanels + kSumPanels; ++panel) {
      const bool is_key = panel < kDepthPanels;
      load_box(shared_address(shared.stages[stage]) + panel * kPanelBytes, a.maps[is_key ? 1 : 2],
               barrier, is_key ? panel * 64 : first_feature() + (panel - kDepthPanels) * 64,
               first_key, key_head, batch);
    }
  };
  if (threadIdx.x == 0) {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) fetch(stage, all.begin + stage * kKeys);
  }
  __syncwarp();
  wait_for_phase(shared_address(&shared.queries_arrived), 0);

  const u32 query_lines = shared_address(shared.queries) + warp / 4 * 64 * 128;
  int stage = 0;
  u32 parity = 0;
#pragma unroll 1
  for (int first_key = all.begin; first_key < all.end; first_key += kKeys) {
    wait_for_phase(shared_address(&shared.arrived[stage]), parity);
    const u32 lines = shared_address(shared.stages[stage]);
    if (seen.meets(first_key, kKeys)) {
      if (first_key + 16 < seen.end) {
        attend_to<kKeys>(a, block, query_lines, lines, tile.head, first, first_key);
      } else {
        attend_to<16>(a, block, query_lines, lines, tile.head, first, first_key);
      }
    }
    const int next = first_key + kStages * kKeys;
    __syncwarp();
    if (threadIdx.x % 32 == 0 && next < all.end &&
        atomicAdd(&shared.departures[stage], 1) % kWarps == kWarps - 1) {
      fetch(stage, next);
    }
    __syncwarp();
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
  // The group's GEMMs must be done with the queries before the result takes their place.
  asm volatile("bar.sync %0, 128;" ::"r"(1 + warp / 4) : "memory");
  block.write(a, shared.queries + warp * 16 * 128, kQueryPanelBytes, tile.head, first);
}
