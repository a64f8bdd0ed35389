// Sixteen keys of the context, with their values and bias, in the registers of one warp.
// decode_attention.cuh lists what it needs.
#pragma once

#include "attention.cuh"
#include "streaming.cuh"

constexpr int kWarps = kThreads / 32;
constexpr int kRows = kGroup * kQueries;
constexpr int kHalves = ceil_div(kRows, 8);
constexpr int kDepthParts = ceil_div(kDepth, 32);
constexpr bool kByFma = !kOnTensorCores;
constexpr int kPartWidth = kByFma ? 32 : 64;
constexpr int kWidthParts = ceil_div(kWidth, kPartWidth);
constexpr int kValuesHeld = kByFma ? 2 : 4;
constexpr int kRowsHeld = kByFma ? kRows : kHalves;
using Eight = Pack<Element, 8>;

struct Shared {
  alignas(16) Element queries[kRows][kDepth];
  alignas(16) Element new_keys[greater(kNewKeys, 1)][kDepth];
  alignas(16) Element new_values[greater(kNewValues, 1)][kWidth];
  float2 scales[kWarps][kRows];
  float sums[kWarps][kRows][kWidth];
#if HAS_CLUSTERS
  float4 inbox[kSplit][kSplit > 1 ? ceil_div(kRows* kWidth, kSplit) : 1];
#endif
};

// The keys that any of the block's queries sees. If it is plain, the bias says no more than that.
struct Visible {
  Index begin;
  Index end;
  bool is_plain;
};

// The positions of the first new key and value.
struct Newest {
  Index key;
  Index value;
};

// The keys and values of one head, up to the last that is visible. Later positions read that one
// again: a load with a condition may go to other registers, and the copy from there would wait.
struct Cache {
  const Element* keys;
  const Element* values;
  Index last;
};

// The rows of a chunk's keys. All of a warp calls these together.
#ifdef HAS_PAGES
// A warp looks a chunk up one round before it loads that, so that it does not wait twice.
struct Places {
  Pages::Type row;

  INLINE void look_up(const Args& a, Index head, const Cache& cache, Index first) {
    evaluate<Pages>(a, &row, head, lesser(first + Index(threadIdx.x % 16), cache.last));
  }
  INLINE Index row_of(const Args& a, const Cache& /*cache*/, Index at) const {
    return fn::clamp_index(__shfl_sync(0xFFFFFFFF, row, int(at & 15)), pool_rows(a));
  }
};

INLINE Cache cache_of(const Args& a, Index head, Index end) {
  return {key_row_in_pool(a, head, 0), value_row_in_pool(a, head, 0), end - 1};
}
#else
struct Places {
  INLINE void look_up(const Args& /*a*/, Index /*head*/, const Cache& /*cache*/, Index /*first*/) {}
  INLINE Index row_of(const Args& /*a*/, const Cache& cache, Index at) const {
    return lesser(at, cache.last);
  }
};

INLINE Cache cache_of(const Args& a, Index head, Index end) {
  return {key_row(a, head, 0), value_row(a, head, 0), end - 1};
}
#endif

// A thread holds 8 features of keys lane / 4 and lane / 4 + 8, and of the values that meet its
// weights: for multiply-adds the same two, and for mma four. A chunk starts at a multiple of 16.
struct Chunk {
  Eight keys[2][kDepthParts];
  Eight values[kValuesHeld][kWidthParts];
  float bias[kRowsHeld][kValuesHeld];

  INLINE static int weight_key(int i) {
    return kByFma ? i * 8 + threadIdx.x % 32 / 4 : i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

  INLINE static int held_key(int i) { return i * 8 + threadIdx.x % 32 / 4; }

  using Reader = Eight(const Element*);

  template <Reader read>
  INLINE void load_key(int i, const Element* row) {
#pragma unroll
    for (int part = 0; part < kDepthParts; ++part) {
      const int feature = part * 32 + threadIdx.x % 4 * 8;
      keys[i][part] = feature < kDepth ? read(row + feature) : Eight{};
    }
  }

  // Features beyond the width go into sums that nothing reads.
  template <Reader read>
  INLINE void load_value(int i, const Element* row) {
#pragma unroll
    for (int part = 0; part < kWidthParts; ++part) {
      const int feature = part * kPartWidth + (kByFma ? threadIdx.x % 4 : threadIdx.x % 32 / 4) * 8;
      values[i][part] = read(row + lesser(feature, kWidth - 8));
    }
  }

  INLINE void load(const Args& a, const Cache& cache, const Places& places, Index first) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      load_key<stream_features>(
          i, cache.keys + places.row_of(a, cache, first + held_key(i)) * key_stride(a));
    }
#pragma unroll
    for (int i = 0; i < kValuesHeld; ++i) {
      load_value<stream_features>(
          i, cache.values + places.row_of(a, cache, first + weight_key(i)) * value_stride(a));
    }
  }

  // For a chunk that was loaded before the new rows were stored.
  INLINE void load_new(const Shared& shared, const Cache& cache, const Newest& newest,
                       Index first) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Index row = lesser(first + held_key(i), cache.last) - newest.key;
      if (row >= 0 && row < kNewKeys) load_key<load_pack<8>>(i, shared.new_keys[row]);
    }
#pragma unroll
    for (int i = 0; i < kValuesHeld; ++i) {
      const Index row = lesser(first + weight_key(i), cache.last) - newest.value;
      if (row >= 0 && row < kNewValues) load_value<load_pack<8>>(i, shared.new_values[row]);
    }
  }

  // What a bias reads arrives only after the chunk's keys, and the warp would wait for it.
  INLINE void load_bias(const Args& a, Index head, const Visible& seen, Index first) {
    if (seen.is_plain) {
#pragma unroll
      for (int i = 0; i < kRowsHeld * kValuesHeld; ++i) {
        const Index key = first + weight_key(i % kValuesHeld);
        bias[i / kValuesHeld][i % kValuesHeld] = key >= seen.begin ? 0.0f : fn::lowest<float>();
      }
      return;
    }
#pragma unroll
    for (int i = 0; kHasBias && i < kRowsHeld * kValuesHeld; ++i) {
      const int held = i / kValuesHeld;
      const int row = kByFma ? held : lesser(int(held * 8 + threadIdx.x % 32 / 4), kRows - 1);
      evaluate<Bias>(a, &bias[held][i % kValuesHeld], head * kGroup + row / kQueries,
                     Index(row % kQueries),
                     lesser(first + weight_key(i % kValuesHeld), ::keys(a) - 1));
    }
  }
};
