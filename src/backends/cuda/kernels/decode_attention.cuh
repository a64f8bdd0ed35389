// Attention for a few queries over a long context. A block takes all the queries that share one
// head of keys. Its warps, and for a long context kSplit blocks, take turns at
// chunks of 16 keys, which go from memory straight into registers; then their running
// softmaxes are merged in a fixed order. The kernel also appends the new keys and values, and
// fetches the old ones before it waits for its inputs.
//
// Needs, beyond attention.cuh: Query, NewKeys and NewValues (indexed head, position, feature),
// kHasBias, kWidth, kGroup, kQueries, kNewKeys, kNewValues, kSplit, kInFlight, kOnTensorCores,
// key_row, value_row and result_row (a, head, position), Running from decode_mma.cuh or
// decode_fma.cuh, and workspace.cuh if the blocks are in no cluster. With SKIPS_PADDING, also Span
// (indexed head, query, field).
#pragma once

#include "cluster.cuh"
#include "decode_chunk.cuh"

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

// The blocks of one head hand in their merged part of each element, and then share out `write`.
#if kSplit > 1 && HAS_CLUSTERS
struct Exchange {
  static constexpr int kShare = ceil_div(kRows * kWidth, kSplit);
  Shared& shared;
  Index head;
  int rank;

  INLINE bool has_room() const { return true; }
  // A block must have started before it is written to.
  INLINE void start() const { cluster_arrive(); }
  INLINE void open() const { cluster_wait(); }
  INLINE void hand_in(const Args& /*a*/, int element, float4 part) const {
    *in_block(&shared.inbox[rank][element % kShare], element / kShare) = part;
  }
  template <class Write>
  INLINE void finish(const Args& /*a*/, Write write) const {
    cluster_arrive();
    cluster_wait();
    for (int i = threadIdx.x; i < kShare && rank * kShare + i < kRows * kWidth; i += kThreads) {
      write(rank * kShare + i, merge<kSplit>([&](int block) { return shared.inbox[block][i]; }));
    }
  }
};
#elif kSplit > 1
struct Exchange {
  static constexpr int kElements = kRows * kWidth;
  Shared& shared;
  Index head;
  int rank;

  INLINE bool has_room() const { return head < kMostSplitSums; }
  INLINE void start() const {}
  INLINE void open() const {}
  INLINE void hand_in(const Args& a, int element, float4 part) const {
    __stcg(parts_of(a, head, kSplit * kElements) + rank * kElements + element, part);
  }
  template <class Write>
  INLINE void finish(const Args& a, Write write) const {
    if (!is_last_to_arrive(a, head, kSplit)) return;
    for (int element = threadIdx.x; element < kElements; element += kThreads) {
      float4 parts[kSplit];
#pragma unroll
      for (int i = 0; i < kSplit; ++i)
        parts[i] = __ldcg(parts_of(a, head, kSplit * kElements) + i * kElements + element);
      write(element, merge<kSplit>([&](int block) { return parts[block]; }));
    }
  }
};
#endif

// The keys that any of the block's queries sees, from the start of a chunk.
struct Visible {
  Index begin;
  Index end;
};

INLINE Visible visible_keys(const Args& a, Index head) {
#ifdef SKIPS_PADDING
  wait_for_inputs();
  Visible all = {keys(a) - 1, 1};
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    Span::Type begin, end;
    evaluate<Span>(a, &begin, head * kGroup + row / kQueries, Index(row % kQueries), Index(0));
    evaluate<Span>(a, &end, head * kGroup + row / kQueries, Index(row % kQueries), Index(1));
    all = {lesser(all.begin, Index(begin)), greater(all.end, Index(end))};
  }
  // Clamped, because tuning runs kernels on whatever the memory holds.
  return {greater(all.begin, Index(0)) / 16 * 16, lesser(all.end, Index(keys(a)))};
#else
  return {0, keys(a)};
#endif
}

INLINE void run(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Index head = blockIdx.x / kSplit;
  const int rank = blockIdx.x % kSplit;
  const Visible seen = visible_keys(a, head);
#if kSplit > 1
  const Exchange exchange{shared, head, rank};
  // For a short context, merging across blocks would cost more than it saves.
  const bool alone = seen.end - seen.begin <= kWarps * 16 * (kInFlight + 2) || !exchange.has_room();
  if (alone && rank > 0) return;
  if (!alone) exchange.start();
#else
  constexpr bool alone = true;
#endif
  const Index stride = (alone ? 1 : kSplit) * kWarps * 16;
  const Index start = seen.begin + (rank * kWarps + threadIdx.x / 32) * 16;

  constexpr bool kIsOld = kNewKeys > 0 && kNewValues > 0;
  if (!kIsOld) wait_for_inputs();
  Chunk chunks[kInFlight];
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) chunks[i].load_old(a, head, start + i * stride, seen.end);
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
  for (Index round = start; round < seen.end; round += kInFlight * stride) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Index first = round + i * stride;
      if (first >= seen.end) break;
      chunks[i].load_new(a, shared, first);
      running.take(a, chunks[i], first);
      if (first + kInFlight * stride >= seen.end) continue;
      chunks[i].load_old(a, head, first + kInFlight * stride, seen.end);
      chunks[i].load_bias(a, head, first + kInFlight * stride);
    }
  }
  running.publish(shared);
  __syncthreads();

  const auto write = [&](int element, float4 all) {
    const int row = element / kWidth;
    const int feature = element % kWidth;
    const Index query_head = head * kGroup + row / kQueries;
    const float total = with_sink(a, query_head, row % kQueries, all.x, all.y);
    float value = gives_zeros(all.y) ? 0.0f : all.z / total;
    if (is_spoilt(value, all.y)) {
      // Another block may still be storing the new rows.
      const Index end = keys(a);
      value = attend_to_unmasked(
          a, query_head, row % kQueries, shared.queries[row],
          [&](Index at) -> const Element* {
            return at < end - kNewKeys ? key_row(a, head, at)
                                       : shared.new_keys[at - end + kNewKeys];
          },
          [&](Index at) {
            return at < end - kNewValues ? value_row(a, head, at)[feature]
                                         : shared.new_values[at - end + kNewValues][feature];
          });
    }
    track_result(a, value);
    store_pack<1>(result_row(a, query_head, row % kQueries) + feature, &value);
  };
  const auto merged = [&](int element) {
    return merge<kWarps>([&](int warp) {
      const float2 scales = shared.scales[warp][element / kWidth];
      return float4{scales.x, scales.y, shared.sums[warp][element / kWidth][element % kWidth], 0};
    });
  };
  if (alone) {
    for (int i = threadIdx.x; i < kRows * kWidth; i += kThreads) write(i, merged(i));
    return;
  }
#if kSplit > 1
  exchange.open();
  for (int i = threadIdx.x; i < kRows * kWidth; i += kThreads) exchange.hand_in(a, i, merged(i));
  exchange.finish(a, write);
#endif
}
