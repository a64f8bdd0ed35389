// Sixteen keys of the context, with their values and bias, in the registers of one warp.
// decode_attention.cuh lists what it needs.
#pragma once

#include "attention.cuh"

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

// A thread holds 8 features of keys lane / 4 and lane / 4 + 8, and of the values that meet its
// weights: for multiply-adds the same two, and for mma four.
struct Chunk {
  Eight keys[2][kDepthParts];
  Eight values[kValuesHeld][kWidthParts];
  float bias[kRowsHeld][kValuesHeld];

  INLINE static int weight_key(int i) {
    return kByFma ? i * 8 + threadIdx.x % 32 / 4 : i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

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
    for (int i = 0; i < kValuesHeld * kWidthParts; ++i) {
      const Index key = first + weight_key(i / kWidthParts);
      const int feature =
          i % kWidthParts * kPartWidth + (kByFma ? threadIdx.x % 4 : threadIdx.x % 32 / 4) * 8;
      if (key >= begin && key < end && feature < kWidth) {
        values[i / kWidthParts][i % kWidthParts] = load_pack<8>(row(key) + feature);
      }
    }
  }

  INLINE void load_old(const Args& a, Index head, Index first, Index end) {
    *this = {};
    load_keys(first, 0, end - kNewKeys, [&](Index at) { return key_row(a, head, at); });
    load_values(first, 0, end - kNewValues, [&](Index at) { return value_row(a, head, at); });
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
    for (int i = 0; kHasBias && i < kRowsHeld * kValuesHeld; ++i) {
      const int held = i / kValuesHeld;
      const int row = kByFma ? held : lesser(int(held * 8 + threadIdx.x % 32 / 4), kRows - 1);
      evaluate<Bias>(a, &bias[held][i % kValuesHeld], head * kGroup + row / kQueries,
                     Index(row % kQueries),
                     lesser(first + weight_key(i % kValuesHeld), ::keys(a) - 1));
    }
  }
};
