// Attention for a few queries over a long context. A block takes all the queries that share one
// head of keys. Its warps, and for a long context the kSplit blocks of a cluster, take turns at
// chunks of 16 keys, which go from memory straight into mma's registers; then their running
// softmaxes are merged in a fixed order. The kernel also appends the new keys and values, and
// fetches the old ones before it waits for its inputs.
//
// Needs: Element, Query, Bias, NewKeys and NewValues (indexed head, position, feature), kHasBias,
// kScale, kZeroMaskedRows, kDepth, kWidth, kGroup, kQueries, kNewKeys, kNewValues, kSplit,
// kInFlight, keys(a), and key_row, value_row and result_row (a, head, position).
#pragma once

#include "cluster.cuh"
#include "mma.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kRows = kGroup * kQueries;
constexpr int kHalves = ceil_div(kRows, 8);
constexpr int kDepthParts = ceil_div(kDepth, 32);
constexpr int kWidthParts = ceil_div(kWidth, 64);
constexpr float kLog2E = 1.4426950408889634f;
using Eight = Pack<Element, 8>;

struct Shared {
  alignas(16) Element queries[kRows][kDepth];
  alignas(16) Element new_keys[greater(kNewKeys, 1)][kDepth];
  alignas(16) Element new_values[greater(kNewValues, 1)][kWidth];
  float2 scales[kWarps][kRows];
  float sums[kWarps][kRows][kWidth];
  float4 inbox[kSplit][kSplit > 1 ? ceil_div(kRows* kWidth, kSplit) : 1];
};

// A thread holds 8 features of keys lane / 4 and lane / 4 + 8, and of the four values that meet
// its weights.
struct Chunk {
  Eight keys[2][kDepthParts];
  Eight values[4][kWidthParts];
  float bias[kHalves][4];

  INLINE static int weight_key(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  // Takes those of the rows in [begin, end).
  template <class Row>
  INLINE void load_keys(Index first, Index begin, Index end, Row row) {
#pragma unroll
    for (int i = 0; i < 2 * kDepthParts; ++i) {
      const Index key = first + i / kDepthParts * 8 + threadIdx.x % 32 / 4;
      const int feature = i % kDepthParts * 32 + threadIdx.x % 4 * 8;
      if (key >= begin && key < end && feature < kDepth) {
        keys[i / kDepthParts][i % kDepthParts] = load_pack<8>(row(key) + feature);
      }
    }
  }

  template <class Row>
  INLINE void load_values(Index first, Index begin, Index end, Row row) {
#pragma unroll
    for (int i = 0; i < 4 * kWidthParts; ++i) {
      const Index key = first + weight_key(i / kWidthParts);
      const int feature = i % kWidthParts * 64 + threadIdx.x % 32 / 4 * 8;
      if (key >= begin && key < end && feature < kWidth) {
        values[i / kWidthParts][i % kWidthParts] = load_pack<8>(row(key) + feature);
      }
    }
  }

  INLINE void load_old(const Args& a, Index head, Index first) {
    *this = {};
    load_keys(first, 0, ::keys(a) - kNewKeys, [&](Index at) { return key_row(a, head, at); });
    load_values(first, 0, ::keys(a) - kNewValues, [&](Index at) { return value_row(a, head, at); });
  }

  INLINE void load_new(const Args& a, const Shared& shared, Index first) {
    const Index end = ::keys(a);
    if (first + 16 <= end - greater(kNewKeys, kNewValues)) return;
    load_keys(first, end - kNewKeys, end,
              [&](Index at) { return shared.new_keys[at - end + kNewKeys]; });
    load_values(first, end - kNewValues, end,
                [&](Index at) { return shared.new_values[at - end + kNewValues]; });
  }

  INLINE void load_bias(const Args& a, Index head, Index first) {
#pragma unroll
    for (int i = 0; kHasBias && i < kHalves * 4; ++i) {
      const int row = lesser(int(i / 4 * 8 + threadIdx.x % 32 / 4), kRows - 1);
      evaluate<Bias>(a, &bias[i / 4][i % 4], head * kGroup + row / kQueries, Index(row % kQueries),
                     lesser(first + weight_key(i % 4), ::keys(a) - 1));
    }
  }
};

struct Running {
  Eight queries[2][kDepthParts];
  // Tile j of a part holds features j, j + 8, j + 16, ...
  float sums[kWidthParts][8][4];
  float largest[2];
  float total[2];

  INLINE void take(const Args& a, const Chunk& chunk, Index first) {
    float scores[2][4] = {};
#pragma unroll
    for (int i = 0; i < kDepthParts * 2; ++i) {
      const u32* upper = queries[0][i / 2].words + i % 2 * 2;
      const u32* lower = queries[1][i / 2].words + i % 2 * 2;
      const u32 x[4] = {upper[0], lower[0], upper[1], lower[1]};
      mma<Element>(scores[0], x, chunk.keys[0][i / 2].words + i % 2 * 2);
      mma<Element>(scores[1], x, chunk.keys[1][i / 2].words + i % 2 * 2);
    }
    // This kernel waits for memory, so it has the time to add what rounding takes off the weights.
    u32 weights[4] = {};
    u32 remainders[4] = {};
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float x[4];
      float most = largest[half];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        x[i] = scores[i / 2][half * 2 + i % 2] * kScale + (kHasBias ? chunk.bias[half][i] : 0.0f);
        if (first + Chunk::weight_key(i) >= keys(a)) x[i] = fn::lowest<float>();
        most = fmaxf(most, x[i]);
      }
      most = across_row(most, [](float p, float q) { return fmaxf(p, q); });
      const float decay = weight_of(largest[half], most);
      largest[half] = most;
#pragma unroll
      for (float& score : x) score = weight_of(score, most);
      total[half] = total[half] * decay + (x[0] + x[1]) + (x[2] + x[3]);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const Pack<Element, 2> rounded = {narrow_pair<Element>(x[2 * i], x[2 * i + 1])};
        weights[half + 2 * i] = rounded.words[0];
        remainders[half + 2 * i] =
            narrow_pair<Element>(x[2 * i] - widen(rounded[0]), x[2 * i + 1] - widen(rounded[1]));
      }
#pragma unroll
      for (int i = 0; i < kWidthParts * 16; ++i) sums[i / 16][i / 2 % 8][half * 2 + i % 2] *= decay;
    }
#pragma unroll
    for (int i = 0; i < kWidthParts * 8; ++i) {
      const auto word = [&](int value) { return chunk.values[value][i / 8].words[i % 8 / 2]; };
      const u32 halves = i % 2 == 0 ? 0x5410 : 0x7632;
      const u32 y[2] = {__byte_perm(word(0), word(1), halves),
                        __byte_perm(word(2), word(3), halves)};
      mma<Element>(sums[i / 8][i % 8], weights, y);
      mma<Element>(sums[i / 8][i % 8], remainders, y);
    }
  }

  INLINE static float weight_of(float score, float most) {
    return fast::exp2((score - (most == fn::lowest<float>() ? 0.0f : most)) * kLog2E);
  }

  INLINE void publish(Shared& shared) {
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = half * 8 + threadIdx.x % 32 / 4;
      const float all = across_row(total[half], [](float p, float q) { return p + q; });
      if (row >= kRows) continue;
      if (threadIdx.x % 4 == 0) shared.scales[warp][row] = {largest[half], all};
#pragma unroll
      for (int i = 0; i < kWidthParts * 16; ++i) {
        const int feature = i / 16 * 64 + threadIdx.x % 4 * 16 + i % 16;
        if (feature < kWidth)
          shared.sums[warp][row][feature] = sums[i / 16][i % 8][half * 2 + i / 8 % 2];
      }
    }
  }
};

// Each part is (largest score, total weight, weighted sum).
template <int Count, class Part>
INLINE float4 merge(Part part) {
  float4 all = {fn::lowest<float>(), 0, 0, 0};
#pragma unroll
  for (int i = 0; i < Count; ++i) all.x = fmaxf(all.x, part(i).x);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const float4 one = part(i);
    const float weight = Running::weight_of(one.x, all.x);
    all.y += one.y * weight;
    all.z += one.z * weight;
  }
  return all;
}

// Threads [First, First + Count) compute Rows rows of E, and hand each vector to `store`.
template <class E, int Rows, int Size, int First, int Count, class Store>
INLINE void compute_rows(const Args& a, Index head, int per_head, Store store) {
  if (Rows == 0 || threadIdx.x < First || threadIdx.x >= First + Count) return;
#pragma unroll 1
  for (int i = threadIdx.x - First; i < Rows * Size / 8; i += Count) {
    const int row = i / (Size / 8);
    const int feature = i % (Size / 8) * 8;
    float values[8];
    evaluate<E>(a, values, head + row / per_head, Index(row % per_head), Index(feature));
    store(row, feature, values);
  }
}

INLINE void attend(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Index head = blockIdx.x / kSplit;
  const int rank = blockIdx.x % kSplit;
  // For a short context, merging across blocks would cost more than it saves.
  const bool alone = kSplit == 1 || keys(a) <= kWarps * 16 * (kInFlight + 2);
  if (alone && rank > 0) return;
  if (!alone) cluster_arrive();
  const Index stride = (alone ? 1 : kSplit) * kWarps * 16;
  const Index start = (rank * kWarps + threadIdx.x / 32) * 16;

  constexpr bool kIsOld = kNewKeys > 0 && kNewValues > 0;
  if (!kIsOld) wait_for_inputs();
  Chunk chunks[kInFlight];
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) chunks[i].load_old(a, head, start + i * stride);
  if (kIsOld) wait_for_inputs();
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) chunks[i].load_bias(a, head, start + i * stride);

  compute_rows<Query, kRows, kDepth, 0, kThreads / 2>(
      a, head * kGroup, kQueries,
      [&](int row, int at, const float* x) { store_pack<8>(shared.queries[row] + at, x); });
  compute_rows<NewKeys, kNewKeys, kDepth, kThreads / 2, kThreads / 4>(
      a, head, greater(kNewKeys, 1), [&](int row, int at, const float* x) {
        store_pack<8>(shared.new_keys[row] + at, x);
        if (rank == 0) store_pack<8>(key_row(a, head, keys(a) - kNewKeys + row) + at, x);
      });
  compute_rows<NewValues, kNewValues, kWidth, kThreads * 3 / 4, kThreads / 4>(
      a, head, greater(kNewValues, 1), [&](int row, int at, const float* x) {
        store_pack<8>(shared.new_values[row] + at, x);
        if (rank == 0) store_pack<8>(value_row(a, head, keys(a) - kNewValues + row) + at, x);
      });
  __syncthreads();

  Running running = {};
  running.largest[0] = running.largest[1] = fn::lowest<float>();
#pragma unroll
  for (int i = 0; i < kHalves * kDepthParts; ++i) {
    const int row = i / kDepthParts * 8 + threadIdx.x % 32 / 4;
    const int feature = i % kDepthParts * 32 + threadIdx.x % 4 * 8;
    if (row < kRows && feature < kDepth) {
      running.queries[i / kDepthParts][i % kDepthParts] =
          load_pack<8>(shared.queries[row] + feature);
    }
  }
#pragma unroll 1
  for (Index round = start; round < keys(a); round += kInFlight * stride) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Index first = round + i * stride;
      if (first >= keys(a)) break;
      chunks[i].load_new(a, shared, first);
      running.take(a, chunks[i], first);
      if (first + kInFlight * stride >= keys(a)) continue;
      chunks[i].load_old(a, head, first + kInFlight * stride);
      chunks[i].load_bias(a, head, first + kInFlight * stride);
    }
  }
  running.publish(shared);
  __syncthreads();

  const auto write = [&](int element, float4 all) {
    const int row = element / kWidth;
    const float value = kZeroMaskedRows && !(all.y > 0) ? 0.0f : all.z / all.y;
    store_pack<1>(result_row(a, head * kGroup + row / kQueries, row % kQueries) + element % kWidth,
                  &value);
  };
  constexpr int kShare = ceil_div(kRows * kWidth, kSplit);
  if (!alone) cluster_wait();
  for (int element = threadIdx.x; element < kRows * kWidth; element += kThreads) {
    const float4 all = merge<kWarps>([&](int warp) {
      const float2 scales = shared.scales[warp][element / kWidth];
      return float4{scales.x, scales.y, shared.sums[warp][element / kWidth][element % kWidth], 0};
    });
    if (alone) {
      write(element, all);
    } else {
      *in_block(&shared.inbox[rank][element % kShare], element / kShare) = all;
    }
  }
  if (alone) return;
  cluster_arrive();
  cluster_wait();
  for (int i = threadIdx.x; i < kShare && rank * kShare + i < kRows * kWidth; i += kThreads) {
    write(rank * kShare + i, merge<kSplit>([&](int block) { return shared.inbox[block][i]; }));
  }
}
