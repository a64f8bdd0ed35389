// The online softmax of a warp's 16 queries, which all flash attention kernels share. Scores and
// sums lie as the tensor cores leave them: for each 8 columns, two of row lane / 4 and two of the
// row 8 below.
// Needs, beyond attention.cuh: Span (indexed head, query, field), kHasBias, kHasSpans, kWidth,
// kWidthParts, kScaleIsPositive, kTileQueries, kHasWholeTiles, heads(a), queries(a), and query_row,
// key_row, value_row and result_row (a, head, position), where `head` counts over the batch too.
#pragma once

#include "attention.cuh"

constexpr int kSumTiles = ceil_div(kWidth, 16) * 2;
constexpr int kSumPanels = ceil_div(kWidth, 64);

INLINE Index row_of(Index first, int half) { return first + half * 8 + threadIdx.x % 32 / 4; }

// The sums of a wider value would not fit in registers, so blocks each take kWidth of its features.
INLINE int first_feature() { return blockIdx.x % kWidthParts * kWidth; }

struct KeyRange {
  int begin;
  int end;

  INLINE bool meets(int first, int count) const { return first < end && first + count > begin; }
  INLINE KeyRange with(const KeyRange& other) const {
    return {lesser(begin, other.begin), greater(end, other.end)};
  }

  // The four lanes of a row hold the same range.
  INLINE KeyRange over_warp() const {
#if HAS_REDUX
    return {__reduce_min_sync(0xFFFFFFFF, begin), __reduce_max_sync(0xFFFFFFFF, end)};
#else
    KeyRange all = *this;
#pragma unroll
    for (int mask = 4; mask < 32; mask *= 2) {
      all = all.with({__shfl_xor_sync(0xFFFFFFFF, all.begin, mask),
                      __shfl_xor_sync(0xFFFFFFFF, all.end, mask)});
    }
    return all;
#endif
  }
};

// Which queries a block takes. Under a causal mask the last have the most keys, so they go first.
struct QueryTile {
  Index head;
  Index first;

  INLINE explicit QueryTile(const Args& a) {
    const UIndex tiles = ceil_div(queries(a), kTileQueries);
    const UIndex tile = blockIdx.x / kWidthParts;
    head = kHasSpans ? tile % UIndex(heads(a)) : tile / tiles;
    first = (kHasSpans ? tiles - 1 - tile / UIndex(heads(a)) : tile % tiles) * kTileQueries;
  }
};

// Reads a tile's bias. Where that takes few registers, the reads start before the scores' GEMM.
template <int Count>
struct BiasTile {
  static constexpr bool kIsEarly =
      kHasBias && !kHasSpans && Bias::lanes == 2 && sizeof(Bias::Loaded) <= 4;
  Bias::Loaded early[2][kIsEarly ? Count / 4 : 1];
  Index head;
  Index first;
  int first_key;

  INLINE static int distance(int i) { return i / 2 * 8 + i % 2; }
  INLINE int own_key() const { return first_key + threadIdx.x % 4 * 2; }
  INLINE Index query(const Args& a, int half) const {
    return lesser(row_of(first, half), queries(a) - 1);
  }
  INLINE Index key(const Args& a, int i) const {
    // Without the bound, the compiler sees which reads are the same.
    const Index wanted = own_key() + distance(i);
    return kHasWholeTiles ? wanted : lesser(wanted, keys(a) - Bias::lanes);
  }

  INLINE void start(const Args& a, Index tile_head, Index first_query, int tile_key) {
    head = tile_head, first = first_query, first_key = tile_key;
#pragma unroll
    for (int i = 0; kIsEarly && i < Count / 2; ++i) {
      early[i % 2][i / 2] = Bias::load(a, head, query(a, i % 2), key(a, i / 2 * 2));
    }
  }

  INLINE void get(const Args& a, float* bias, int half, int i) const {
    Bias::compute(a,
                  kIsEarly ? early[half][kIsEarly ? i / 2 : 0]
                           : Bias::load(a, head, query(a, half), key(a, i)),
                  kNoAnchor, bias, head, query(a, half), key(a, i));
  }
};

struct QueryBlock {
  float sums[kSumPanels][32];
  float largest[2];
  float total[2];
  KeyRange visible[2];
  // Whether the ranges say all that the bias does.
  bool plain;

  INLINE float* sum_tile(int tile) { return sums[tile / 8] + tile % 8 * 4; }

  // Returns the keys that any of the 16 queries sees.
  INLINE KeyRange start(const Args& a, Index head, Index first) {
    *this = {};
    plain = kScaleIsPositive && (!kHasBias || kHasSpans);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      largest[half] = fn::lowest<float>();
      visible[half] = {0, int(keys(a))};
      if constexpr (kHasSpans) {
        const Index query = lesser(row_of(first, half), queries(a) - 1);
        typename Span::Type fields[3];
#pragma unroll
        for (int i = 0; i < 3; ++i) evaluate<Span>(a, fields + i, head, query, Index(i));
        // Clamped, because tuning runs kernels on whatever the memory holds.
        visible[half] = {greater(int(fields[0]), 0), lesser(int(fields[1]), int(keys(a)))};
        plain &= fields[2] != 0;
      }
    }
    if (first >= queries(a)) return {int(keys(a)), 0};
    const KeyRange both = visible[0].with(visible[1]);
    if (!kHasSpans) return both;
    plain = __all_sync(0xFFFFFFFF, plain);
    return both.over_warp();
  }

  // Turns scores into weights, and rescales what was summed so far.
  template <int Count>
  INLINE void weigh(const Args& a, float (&scores)[Count], const BiasTile<Count>& tile) {
    if (kScaleIsPositive && (!kHasBias || (kHasSpans && plain))) {
      weigh_as<true>(a, scores, tile);
    } else {
      weigh_as<false>(a, scores, tile);
    }
  }

  // `lines` are the warp's own: 16 of 128 bytes for each 64 features. They make stores 16 bytes.
  INLINE void write(const Args& a, u8* lines, int panel_bytes, Index head, Index first) {
    const int lane = threadIdx.x % 32;
    const auto piece = [&](int line, int tile) {
      return lines + tile / 8 * panel_bytes + line * 128 + (tile % 8 ^ line % 8) * 16;
    };
    const auto result = [&](Index query) { return result_row(a, head, query) + first_feature(); };
    bool spoilt[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float all = across_row(total[half], [](float x, float y) { return x + y; });
      const float scale = 1.0f / with_sink(a, head, lesser(row_of(first, half), queries(a) - 1),
                                           plain ? largest[half] / kLog2E : largest[half], all);
#pragma unroll
      for (int tile = 0; tile < kWidth / 8; ++tile) {
        const float* pair = sum_tile(tile) + half * 2;
        const float values[2] = {gives_zeros(all) ? 0.0f : pair[0] * scale,
                                 gives_zeros(all) ? 0.0f : pair[1] * scale};
        spoilt[half] |= is_spoilt(values[0] + values[1], all);
        if (row_of(first, half) < queries(a))
          track_result(a, values[0]), track_result(a, values[1]);
        if (sizeof(Element) == 2) {
          store_pack<2>(reinterpret_cast<Element*>(piece(half * 8 + lane / 4, tile)) + lane % 4 * 2,
                        values);
        } else if (row_of(first, half) < queries(a)) {
          store_pack<2>(result(row_of(first, half)) + tile * 8 + lane % 4 * 2, values);
        }
      }
    }
    __syncwarp();
    constexpr int kTiles = kWidth / 8;
#pragma unroll
    for (int pass = 0; sizeof(Element) == 2 && pass < ceil_div(16 * kTiles, 32); ++pass) {
      const int line = (pass * 32 + lane) / kTiles;
      const int tile = (pass * 32 + lane) % kTiles;
      if (line >= 16 || first + line >= queries(a)) break;
      reinterpret_cast<uint4*>(result(first + line))[tile] =
          *reinterpret_cast<const uint4*>(piece(line, tile));
    }
    if (!kSkipsMasked) return;
    __syncwarp();
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const Index query = row_of(first, half);
      if ((half == 0 ? spoilt[0] : spoilt[1]) && query < queries(a)) repair(a, head, query);
    }
  }

  // Writes a thread's part of this row again.
  INLINE static void repair(const Args& a, Index head, Index query) {
#pragma unroll 1
    for (int i = 0; i < kWidth / 4; ++i) {
      const int feature = first_feature() + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
      result_row(a, head, query)[feature] = narrow<Element>(attend_to_unmasked(
          a, head, query, query_row(a, head, query), [&](Index at) { return key_row(a, head, at); },
          [&](Index at) { return value_row(a, head, at)[feature]; }));
    }
  }

  template <bool Plain, int Count>
  INLINE void weigh_as(const Args& a, float (&scores)[Count], const BiasTile<Count>& tile) {
    const float none = fn::lowest<float>();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto score = [&](int i) -> float& { return scores[i / 2 * 4 + half * 2 + i % 2]; };
#pragma unroll
      for (int i = 0; !Plain && i < Count / 2; i += Bias::lanes) {
        float bias[Bias::lanes];
        tile.get(a, bias, half, i);
#pragma unroll
        for (int j = 0; j < Bias::lanes; ++j) score(i + j) = biased(score(i + j), bias[j]);
      }
#pragma unroll
      for (int i = 0; Plain && kCaps && i < Count / 2; ++i) score(i) = capped(score(i));
      if (tile.first_key < visible[half].begin || tile.first_key + Count * 2 > visible[half].end) {
        const int begin = visible[half].begin - tile.own_key();
        const int end = visible[half].end - tile.own_key();
#pragma unroll
        for (int i = 0; i < Count / 2; ++i) {
          if ((kHasSpans && tile.distance(i) < begin) || tile.distance(i) >= end) score(i) = none;
        }
      }
      float most = score(0);
#pragma unroll
      for (int i = 1; i < Count / 2; ++i) most = fmaxf(most, score(i));
      most = across_row(most, [](float x, float y) { return fmaxf(x, y); });
      // A bias may be the lowest float, which cannot be scaled before the subtraction.
      most = fmaxf(largest[half], Plain ? most * (kScale * kLog2E) : most);
      const float reference = most == none ? 0.0f : most;
      const float decay = fast::exp2((largest[half] - reference) * (Plain ? 1.0f : kLog2E));
      largest[half] = most;
      float all = total[half] * decay;
#pragma unroll
      for (int i = 0; i < Count / 2; ++i) {
        score(i) = fast::exp2(Plain ? fmaf(score(i), kScale * kLog2E, -reference)
                                    : (score(i) - reference) * kLog2E);
        all += score(i);
      }
      total[half] = all;
#pragma unroll
      for (int i = 0; i < kSumTiles * 2; ++i) sum_tile(i / 2)[half * 2 + i % 2] *= decay;
    }
  }
};

// Sixteen keys' weights, as the left operand of the GEMM with the values.
INLINE void narrow_weights(u32 (&to)[4], const float* weights) {
#pragma unroll
  for (int i = 0; i < 4; ++i) to[i] = narrow_pair<Element>(weights[2 * i], weights[2 * i + 1]);
}

// The keys of `count` warps from `first`, once each has put its own in `ranges`.
INLINE KeyRange joint_range(const KeyRange* ranges, int first, int count) {
  KeyRange all = ranges[first];
#pragma unroll
  for (int i = 1; i < count; ++i) all = all.with(ranges[first + i]);
  return {all.begin / 16 * 16, all.end};
}
