// Attention for a few queries over a long context. A block takes all the queries that share one
// head of keys. Its warps, and for a long context kSplit blocks, take turns at
// chunks of 16 keys, which go from memory straight into registers; then their running
// softmaxes are merged in a fixed order. The kernel also appends the new keys and values, which
// each block computes and stores for itself. With kFetchesEarly, it fetches the old ones before it
// waits for its inputs.
//
// Needs, beyond attention.cuh: Query, NewKeys, NewValues, FirstNewKeys and FirstNewValues (indexed
// head, position, feature), kHasBias, kWidth, kGroup, kQueries, kNewKeys, kNewValues, kSplit,
// kInFlight, kOnTensorCores, the sizes key_stride and value_stride, key_row, value_row and
// result_row (a, head, position), Running from decode_mma.cuh or decode_fma.cuh, and workspace.cuh
// if the blocks are in no cluster. With SKIPS_PADDING, also Span (indexed head, query, field). With
// HAS_PAGES, also Pages, pool_rows, key_row_in_pool and value_row_in_pool.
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

INLINE Visible visible_keys(const Args& a, Index head) {
#ifdef SKIPS_PADDING
  Visible all;
#pragma unroll
  for (int row = 0; row < kRows; ++row) {
    Span::Type fields[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      evaluate<Span>(a, &fields[i], head * kGroup + row / kQueries, Index(row % kQueries),
                     Index(i));
    }
    const Visible own = {fields[0], fields[1], fields[2] != 0};
    if (row == 0) all = own;
    all = {lesser(all.begin, own.begin), greater(all.end, own.end),
           all.is_plain && own.is_plain && all.begin == own.begin && all.end == own.end};
  }
  // Clamped, because tuning runs kernels on whatever the memory holds.
  return {fn::clamp_index(all.begin, keys(a)), fn::clamp_index(all.end - 1, keys(a)) + 1,
          all.is_plain};
#else
  return {0, keys(a), false};
#endif
}

INLINE void run(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Index head = blockIdx.x / kSplit;
  const int rank = blockIdx.x % kSplit;
  if (!kFetchesEarly) wait_for_inputs();
  const Visible seen = visible_keys(a, head);
  Newest newest;
  evaluate<FirstNewKeys>(a, &newest.key, head, Index(0), Index(0));
  evaluate<FirstNewValues>(a, &newest.value, head, Index(0), Index(0));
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
  const Index start = seen.begin / 16 * 16 + (rank * kWarps + threadIdx.x / 32) * 16;

  const Cache cache = cache_of(a, head, seen.end);
  Chunk chunks[kInFlight];
  Places places[kInFlight];
  const auto fetch = [&](int i, Index first) {
    chunks[i].load(a, cache, places[i], first);
    places[i].look_up(a, head, cache, first + kInFlight * stride);
  };
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) places[i].look_up(a, head, cache, start + i * stride);
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) fetch(i, start + i * stride);
  if (kFetchesEarly) wait_for_inputs();
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) chunks[i].load_bias(a, head, seen, start + i * stride);

  compute_rows<Query, kRows, kDepth, 0, kThreads / 2>(
      a, head * kGroup, kQueries,
      [&](int row, int at, const float* x) { store_pack<8>(shared.queries[row] + at, x); });
  compute_rows<NewKeys, kNewKeys, kDepth, kThreads / 2, kThreads / 4>(
      a, head, greater(kNewKeys, 1), [&](int row, int at, const float* x) {
        store_pack<8>(shared.new_keys[row] + at, x);
        store_pack<8>(key_row(a, head, newest.key + row) + at, x);
      });
  compute_rows<NewValues, kNewValues, kWidth, kThreads * 3 / 4, kThreads / 4>(
      a, head, greater(kNewValues, 1), [&](int row, int at, const float* x) {
        store_pack<8>(shared.new_values[row] + at, x);
        store_pack<8>(value_row(a, head, newest.value + row) + at, x);
      });
  __syncthreads();
  // Later chunks find the new rows in the cache. The blocks of a head all store the same bits.
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) chunks[i].load_new(shared, cache, newest, start + i * stride);

  Running running;
  running.start(shared);
#pragma unroll 1
  for (Index round = start; round < seen.end; round += kInFlight * stride) {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Index first = round + i * stride;
      if (first >= seen.end) break;
      running.take(chunks[i], first, seen.end);
      if (first + kInFlight * stride >= seen.end) continue;
      fetch(i, first + kInFlight * stride);
      chunks[i].load_bias(a, head, seen, first + kInFlight * stride);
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
      value = attend_to_unmasked(
          a, query_head, row % kQueries, shared.queries[row],
          [&](Index at) { return key_row(a, head, at); },
          [&](Index at) { return value_row(a, head, at)[feature]; });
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
