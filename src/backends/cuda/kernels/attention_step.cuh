// Attention for a few queries over a long context. A block takes all the queries that share one
// head of keys. Its warps, and for a long context the kSplit blocks of a cluster, take turns at
// chunks of 16 keys, which go from memory straight into registers; then their running
// softmaxes are merged in a fixed order. The kernel also appends the new keys and values, and
// fetches the old ones before it waits for its inputs.
//
// Needs: Element, Query, Bias, NewKeys and NewValues (indexed head, position, feature), kHasBias,
// kScale, gives_zeros(total), kDepth, kWidth, kGroup, kQueries, kNewKeys, kNewValues, kSplit,
// kInFlight, keys(a), and key_row, value_row and result_row (a, head, position); and
// Running, from one of the step_softmax files.
#pragma once

#include "cluster.cuh"
#include "step_chunk.cuh"

// Each part is (largest score, total weight, weighted sum).
template <int Count, class Part>
INLINE float4 merge(Part part) {
  float4 all = {fn::lowest<float>(), 0, 0, 0};
#pragma unroll
  for (int i = 0; i < Count; ++i) all.x = fmaxf(all.x, part(i).x);
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    const float4 one = part(i);
    const float weight = weight_of(one.x, all.x);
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

  Running running;
  running.start(shared);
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
    const float value = gives_zeros(all.y) ? 0.0f : all.z / all.y;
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
