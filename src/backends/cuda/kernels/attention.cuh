// Attention for 16-bit floats, with the scores kept in registers. Each warp owns kBlocks * 16
// queries, and the block walks over the keys with a running softmax.
// Needs: Element, Bias (indexed head, query, key), kHasBias, kScale, kZeroMaskedRows, kDepth,
// kWidth, kKeys, kBlocks, heads(a), queries(a), keys(a), and query_row, key_row, value_row and
// result_row (a, head, position), where `head` counts over the batch too.
#pragma once

#include "mma.cuh"

constexpr int kTileQueries = kThreads / 32 * kBlocks * 16;

// Lines of Size elements, zero-padded to a multiple of 16, and 16 bytes more against conflicts.
template <int Size>
struct Lines {
  static constexpr int kChunks = ceil_div(Size, 16) * 2;
  static constexpr int kPitch = (kChunks + 1) * 16;

  template <int Count, class Row>
  INLINE static void fetch(u32 to, Index first, Index end, Row row) {
#pragma unroll
    for (int pass = 0; pass < ceil_div(Count * kChunks, kThreads); ++pass) {
      const int i = pass * kThreads + threadIdx.x;
      if (Count * kChunks % kThreads != 0 && i >= Count * kChunks) break;
      const int line = i / kChunks;
      const int chunk = i % kChunks;
      const bool valid = first + line < end && chunk * 8 < Size;
      copy_async(to + line * kPitch + chunk * 16,
                 row(lesser(first + line, end - 1)) + (chunk * 8 < Size ? chunk * 8 : 0), valid);
    }
  }
};
using KeyLines = Lines<kDepth>;
using ValueLines = Lines<kWidth>;
constexpr int kOwnPitch = greater(KeyLines::kPitch, ValueLines::kPitch);
constexpr int kStageBytes = kKeys * (KeyLines::kPitch + ValueLines::kPitch);

// What a thread knows of 16 queries: rows lane / 4 and lane / 4 + 8.
struct QueryBlock {
  u32 query[KeyLines::kChunks / 2][4];
  float scores[kKeys / 8][4];
  float sums[ValueLines::kChunks][4];
  float largest[2];
  float total[2];
};

// Turns the first Keys scores into weights, and rescales what was summed so far.
template <int Keys, bool Ragged>
INLINE void weigh(const Args& a, QueryBlock& block, Index head, Index query, Index first_key) {
  constexpr float kLog2E = 1.4426950408889634f;
  // With no bias, a positive scale can wait for the exponent.
  constexpr bool kLateScale = !kHasBias && kScale > 0;
  constexpr float kRate = kLateScale ? kScale * kLog2E : kLog2E;
  const float none = fn::lowest<float>();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float largest = block.largest[half];
#pragma unroll
    for (int n = 0; n < Keys / 8; ++n) {
      const Index key = first_key + n * 8 + threadIdx.x % 4 * 2;
      float bias[2] = {};
#pragma unroll
      for (int i = 0; kHasBias && i < 2; i += Bias::lanes) {
        evaluate<Bias>(a, bias + i, head, lesser(query + half * 8, queries(a) - 1),
                       Ragged ? lesser(key + i, keys(a) - Bias::lanes) : key + i);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        float& score = block.scores[n][half * 2 + i];
        if (!kLateScale) score = score * kScale + bias[i];
        if (Ragged && key + i >= keys(a)) score = none;
        largest = fmaxf(largest, score);
      }
    }
    largest = across_row(largest, [](float x, float y) { return fmaxf(x, y); });
    const float reference = largest == none ? 0.0f : largest;
    const float decay = fast::exp2((block.largest[half] - reference) * kRate);
    block.largest[half] = largest;
    float total = block.total[half] * decay;
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) {
      float& score = block.scores[i / 2][half * 2 + i % 2];
      score = fast::exp2((score - reference) * kRate);
      total += score;
    }
    block.total[half] = total;
#pragma unroll
    for (auto& sums : block.sums) sums[half * 2] *= decay, sums[half * 2 + 1] *= decay;
  }
}

template <int Keys, bool Ragged>
INLINE void attend_to(const Args& a, QueryBlock (&blocks)[kBlocks], u32 key_lines, u32 value_lines,
                      Index head, Index query, Index first_key) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int n = 0; n < Keys / 16; ++n) {
#pragma unroll
    for (int i = 0; i < kBlocks * 8; ++i) blocks[i / 8].scores[2 * n + i % 8 / 4][i % 4] = 0;
#pragma unroll
    for (int d = 0; d < KeyLines::kChunks / 2; ++d) {
      u32 y[4];
      load_matrices(y, key_lines + (n * 16 + lane / 16 * 8 + lane % 8) * KeyLines::kPitch +
                           (2 * d + lane / 8 % 2) * 16);
#pragma unroll
      for (QueryBlock& block : blocks) {
        mma<Element>(block.scores[2 * n], block.query[d], y);
        mma<Element>(block.scores[2 * n + 1], block.query[d], y + 2);
      }
    }
  }
#pragma unroll
  for (int b = 0; b < kBlocks; ++b) {
    weigh<Keys, Ragged>(a, blocks[b], head, query + b * 16, first_key);
  }
#pragma unroll
  for (int n = 0; n < Keys / 16; ++n) {
    u32 weights[kBlocks][4];
#pragma unroll
    for (int i = 0; i < kBlocks * 4; ++i) {
      const float* pair = &blocks[i / 4].scores[2 * n + i % 4 / 2][i % 2 * 2];
      weights[i / 4][i % 4] = narrow_pair<Element>(pair[0], pair[1]);
    }
#pragma unroll
    for (int e = 0; e < ValueLines::kChunks; e += 2) {
      u32 y[4];
      load_transposed_matrices(
          y, value_lines + (n * 16 + lane % 16) * ValueLines::kPitch + (e + lane / 16) * 16);
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) {
        mma<Element>(blocks[b].sums[e], weights[b], y);
        mma<Element>(blocks[b].sums[e + 1], weights[b], y + 2);
      }
    }
  }
}

// Through the warp's own lines of shared memory, so that each store is 16 bytes.
INLINE void write_block(const Args& a, QueryBlock& block, u8* lines, Index head, Index first) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_row(block.total[half], [](float x, float y) { return x + y; });
    const float scale = 1.0f / total;
#pragma unroll
    for (int e = 0; e < ValueLines::kChunks; ++e) {
      const float* sums = block.sums[e] + half * 2;
      *reinterpret_cast<u32*>(lines + (half * 8 + lane / 4) * kOwnPitch + e * 16 + lane % 4 * 4) =
          kZeroMaskedRows && !(total > 0) ? 0
                                          : narrow_pair<Element>(sums[0] * scale, sums[1] * scale);
    }
  }
  __syncwarp();
  constexpr int kChunks = kWidth / 8;
#pragma unroll
  for (int pass = 0; pass < ceil_div(16 * kChunks, 32); ++pass) {
    const int line = (pass * 32 + lane) / kChunks;
    const int chunk = (pass * 32 + lane) % kChunks;
    if (line >= 16 || first + line >= queries(a)) break;
    reinterpret_cast<uint4*>(result_row(a, head, first + line))[chunk] =
        reinterpret_cast<const uint4*>(lines + line * kOwnPitch)[chunk];
  }
}

INLINE void attend(const Args& a) {
  extern __shared__ __align__(128) u8 memory[];
  const u32 query_lines = shared_address(memory);
  const u32 ring = query_lines + kTileQueries * kOwnPitch;
  const UIndex tiles = ceil_div(queries(a), kTileQueries);
  const Index head = blockIdx.x / tiles;
  const Index first_query = blockIdx.x % tiles * kTileQueries;
  const int lane = threadIdx.x % 32;
  const int own = threadIdx.x / 32 * kBlocks * 16;
  const int steps = ceil_div(keys(a), kKeys);
  const auto fetch = [&](int step) {
    const u32 stage = ring + step % 2 * kStageBytes;
    if (step < steps) {
      KeyLines::fetch<kKeys>(stage, step * kKeys, keys(a),
                             [&](Index at) { return key_row(a, head, at); });
      ValueLines::fetch<kKeys>(stage + kKeys * KeyLines::kPitch, step * kKeys, keys(a),
                               [&](Index at) { return value_row(a, head, at); });
    }
    commit_copies();
  };

  wait_for_inputs();
  KeyLines::fetch<kTileQueries>(query_lines, first_query, queries(a),
                                [&](Index at) { return query_row(a, head, at); });
  fetch(0);
  fetch(1);
  wait_for_copies<1>();
  __syncthreads();
  QueryBlock blocks[kBlocks] = {};
#pragma unroll
  for (int b = 0; b < kBlocks; ++b) {
    blocks[b].largest[0] = blocks[b].largest[1] = fn::lowest<float>();
#pragma unroll
    for (int d = 0; d < KeyLines::kChunks / 2; ++d) {
      load_matrices(
          blocks[b].query[d],
          query_lines + (own + b * 16 + lane % 16) * KeyLines::kPitch + (2 * d + lane / 16) * 16);
    }
  }

  const bool active = first_query + own < queries(a);
  const Index query = first_query + own + lane / 4;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const u32 key_lines = ring + step % 2 * kStageBytes;
    const u32 value_lines = key_lines + kKeys * KeyLines::kPitch;
    const Index first_key = step * kKeys;
    if (active && (keys(a) % kKeys == 0 || first_key + kKeys <= keys(a))) {
      attend_to<kKeys, false>(a, blocks, key_lines, value_lines, head, query, first_key);
    } else if (active) {
#pragma unroll 1
      for (int done = 0; first_key + done < keys(a); done += 16) {
        attend_to<16, true>(a, blocks, key_lines + done * KeyLines::kPitch,
                            value_lines + done * ValueLines::kPitch, head, query, first_key + done);
      }
    }
    // One barrier says both that this stage is free and that the other has arrived.
    wait_for_copies<0>();
    __syncthreads();
    fetch(step + 2);
  }
#pragma unroll
  for (int b = 0; b < kBlocks; ++b) {
    write_block(a, blocks[b], memory + (own + b * 16) * kOwnPitch, head,
                first_query + own + b * 16);
  }
}
