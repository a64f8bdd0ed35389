// Tiled attention with mma. Each warp owns kBlocks * 16 queries, and the block walks over the keys
// that any of them sees.
// Needs, beyond attention_rows.cuh: kDepth, kKeys, kBlocks, kExact, and query_row, key_row and
// value_row (a, head, position).
#pragma once

#include "attention_rows.cuh"

constexpr bool kIsWide = sizeof(Element) == 4;
constexpr int kPerChunk = 16 / sizeof(Element);

// Lines of Size elements, zero-padded to a multiple of 16, and 16 bytes more against conflicts.
template <int Size>
struct Lines {
  static constexpr int kChunks = ceil_div(Size, 16) * 16 / kPerChunk;
  static constexpr int kPitch = (kChunks + 1) * 16;

  template <int Count, class Row>
  INLINE static void fetch(u32 to, Index first, Index end, Row row) {
#pragma unroll
    for (int pass = 0; pass < ceil_div(Count * kChunks, kThreads); ++pass) {
      const int i = pass * kThreads + threadIdx.x;
      if (Count * kChunks % kThreads != 0 && i >= Count * kChunks) break;
      const int line = i / kChunks;
      const int feature = i % kChunks * kPerChunk;
      copy_async(to + line * kPitch + i % kChunks * 16,
                 row(lesser(first + line, end - 1)) + (feature < Size ? feature : 0),
                 first + line < end && feature < Size);
    }
  }
};
using KeyLines = Lines<kDepth>;
using ValueLines = Lines<kWidth>;
constexpr int kOwnPitch = greater(KeyLines::kPitch, kSumPanels * 128);
constexpr int kStageBytes = kKeys * (KeyLines::kPitch + ValueLines::kPitch);

// The tensor cores take 11 bits of a float32. An exact product also takes the next 11.
struct Operand {
  u32 high[4];
  u32 low[4];

  INLINE void round() {
#pragma unroll
    for (int i = 0; i < 4; ++i) low[i] = high[i];
    round_for_mma<Element>(high);
    if (!kExact) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      low[i] = __float_as_uint(__uint_as_float(low[i]) - __uint_as_float(high[i]));
    }
    round_for_mma<Element>(low);
  }
};

// `y` holds two tiles of 8 columns, and `sums` both of theirs.
INLINE void multiply_add(float* sums, const Operand& x, const Operand& y) {
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    if (!kExact) {
      mma<Element>(sums + tile * 4, x.high, y.high + tile * 2);
      continue;
    }
    // The tensor cores truncate their sums, so the long sum is kept outside them.
    float part[4] = {};
    mma<Element>(part, x.low, y.high + tile * 2);
    mma<Element>(part, x.high, y.low + tile * 2);
    mma<Element>(part, x.high, y.high + tile * 2);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[tile * 4 + i] += part[i];
  }
}

struct Warp {
  QueryBlock blocks[kBlocks];
  // Float32 queries would take too many registers, and are read again for each tile.
  Operand kept[kBlocks][kIsWide ? 1 : KeyLines::kChunks / 2];
  u32 query_lines;
  Index head;
  Index first;

  INLINE Operand read_query(int block, int slice) const {
    const int lane = threadIdx.x % 32;
    Operand x;
    load_matrices(x.high, query_lines + (block * 16 + lane % 16) * KeyLines::kPitch +
                              (2 * slice + lane / 16) * 16);
    x.round();
    return x;
  }

  template <int Keys>
  INLINE void attend_to(const Args& a, u32 key_lines, const u8* value_lines, int first_key) {
    const int lane = threadIdx.x % 32;
    float scores[kBlocks][Keys / 2] = {};
    BiasTile<Keys / 2> biases[kBlocks];
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) biases[b].start(a, head, first + b * 16, first_key);
#pragma unroll
    for (int slice = 0; slice < KeyLines::kChunks / 2; ++slice) {
      Operand x[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b)
        x[b] = kIsWide ? read_query(b, slice) : kept[b][kIsWide ? 0 : slice];
#pragma unroll
      for (int n = 0; n < Keys / 16; ++n) {
        Operand y;
        load_matrices(y.high, key_lines + (n * 16 + lane / 16 * 8 + lane % 8) * KeyLines::kPitch +
                                  (2 * slice + lane / 8 % 2) * 16);
        y.round();
#pragma unroll
        for (int b = 0; b < kBlocks; ++b) multiply_add(scores[b] + n * 8, x[b], y);
      }
    }
#pragma unroll
    for (int b = 0; b < kBlocks; ++b) blocks[b].weigh(a, scores[b], biases[b]);

    constexpr int kSliceKeys = kIsWide ? 8 : 16;
#pragma unroll
    for (int n = 0; n < Keys / kSliceKeys; ++n) {
      Operand x[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) x[b] = weights_of(scores[b] + n * kSliceKeys / 2);
#pragma unroll
      for (int tile = 0; tile < kSumTiles; tile += 2) {
        const Operand y = read_values(value_lines + n * kSliceKeys * ValueLines::kPitch, tile);
#pragma unroll
        for (int b = 0; b < kBlocks; ++b) multiply_add(blocks[b].sum_tile(tile), x[b], y);
      }
    }
  }

  // In float32 a thread's two keys are neighbours, where mma expects them 4 apart. A sum does not
  // care, so long as the values are read in the same order.
  INLINE static Operand weights_of(const float* weights) {
    Operand x;
    if constexpr (kIsWide) {
#pragma unroll
      for (int i = 0; i < 4; ++i) x.high[i] = __float_as_uint(weights[i % 2 * 2 + i / 2]);
    } else {
      narrow_weights(x.high, weights);
    }
    x.round();
    return x;
  }

  INLINE static Operand read_values(const u8* lines, int tile) {
    const int lane = threadIdx.x % 32;
    Operand y;
    if constexpr (kIsWide) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        y.high[i] = reinterpret_cast<const u32*>(
            lines + (lane % 4 * 2 + i % 2) * ValueLines::kPitch)[(tile + i / 2) * 8 + lane / 4];
      }
    } else {
      load_transposed_matrices(
          y.high, shared_address(lines) + lane % 16 * ValueLines::kPitch + (tile + lane / 16) * 16);
    }
    y.round();
    return y;
  }
};

INLINE void attend(const Args& a) {
  extern __shared__ __align__(128) u8 memory[];
  u8* const ring = memory + kTileQueries * kOwnPitch;
  KeyRange* const ranges = reinterpret_cast<KeyRange*>(ring + 2 * kStageBytes);
  const QueryTile tile(a);
  const int own = threadIdx.x / 32 * kBlocks * 16;
  Warp warp;
  warp.query_lines = shared_address(memory) + own * KeyLines::kPitch;
  warp.head = tile.head;
  warp.first = tile.first + own;

  wait_for_inputs();
  KeyLines::fetch<kTileQueries>(shared_address(memory), tile.first, queries(a),
                                [&](Index at) { return query_row(a, tile.head, at); });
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
  const auto fetch = [&](int step) {
    const u32 stage = shared_address(ring) + step % 2 * kStageBytes;
    const int first_key = all.begin + step * kKeys;
    if (first_key < all.end) {
      KeyLines::fetch<kKeys>(stage, first_key, all.end,
                             [&](Index at) { return key_row(a, tile.head, at); });
      ValueLines::fetch<kKeys>(stage + kKeys * KeyLines::kPitch, first_key, all.end,
                               [&](Index at) { return value_row(a, tile.head, at); });
    }
    commit_copies();
  };
  fetch(0);
  fetch(1);
  wait_for_copies<1>();
  __syncthreads();
  constexpr int kSlices = KeyLines::kChunks / 2;
#pragma unroll
  for (int i = 0; !kIsWide && i < kBlocks * kSlices; ++i) {
    warp.kept[i / kSlices][i % kSlices] = warp.read_query(i / kSlices, i % kSlices);
  }

#pragma unroll 1
  for (int step = 0, first_key = all.begin; first_key < all.end; ++step, first_key += kKeys) {
    const u8* const stage = ring + step % 2 * kStageBytes;
    const u8* const values = stage + kKeys * KeyLines::kPitch;
    if (seen.meets(first_key, kKeys)) {
      if (first_key + kKeys / 2 < seen.end) {
        warp.attend_to<kKeys>(a, shared_address(stage), values, first_key);
      } else {
#pragma unroll 1
        for (int done = 0; first_key + done < seen.end; done += 16) {
          warp.attend_to<16>(a, shared_address(stage) + done * KeyLines::kPitch,
                             values + done * ValueLines::kPitch, first_key + done);
        }
      }
    }
    // One barrier says both that this stage is free and that the other has arrived.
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
