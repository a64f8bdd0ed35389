// The two GEMMs of flash_warp.cuh, on the tensor cores. Needs: kExact.
#pragma once

#include "flash_tiles.cuh"

constexpr bool kIsWide = sizeof(Element) == 4;

// The tensor cores take 11 bits of a float32. An exact GEMM also takes the next 11.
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

struct Multiplier {
  static constexpr int kSlices = KeyLines::kChunks / 2;
  // Float32 queries would take too many registers, and are read again for each tile.
  Operand kept[kBlocks][kIsWide ? 1 : kSlices];
  u32 query_lines;

  INLINE explicit Multiplier(const u8* queries) : query_lines(shared_address(queries)) {
#pragma unroll
    for (int i = 0; !kIsWide && i < kBlocks * kSlices; ++i) {
      kept[i / kSlices][i % kSlices] = read_query(i / kSlices, i % kSlices);
    }
  }

  INLINE Operand read_query(int block, int slice) const {
    const int lane = threadIdx.x % 32;
    Operand x;
    load_matrices(x.high, query_lines + (block * 16 + lane % 16) * KeyLines::kPitch +
                              (2 * slice + lane / 16) * 16);
    x.round();
    return x;
  }

  template <int Keys>
  INLINE void score(float (&scores)[kBlocks][Keys / 2], const u8* key_lines) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      Operand x[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b)
        x[b] = kIsWide ? read_query(b, slice) : kept[b][kIsWide ? 0 : slice];
#pragma unroll
      for (int n = 0; n < Keys / 16; ++n) {
        Operand y;
        load_matrices(y.high, shared_address(key_lines) +
                                  (n * 16 + lane / 16 * 8 + lane % 8) * KeyLines::kPitch +
                                  (2 * slice + lane / 8 % 2) * 16);
        y.round();
#pragma unroll
        for (int b = 0; b < kBlocks; ++b) multiply_add(scores[b] + n * 8, x[b], y);
      }
    }
  }

  template <int Keys>
  INLINE static void mix(QueryBlock* blocks, const float (&weights)[kBlocks][Keys / 2],
                         const u8* value_lines) {
    constexpr int kSliceKeys = kIsWide ? 8 : 16;
#pragma unroll
    for (int n = 0; n < Keys / kSliceKeys; ++n) {
      Operand x[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) x[b] = weights_of(weights[b] + n * kSliceKeys / 2);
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
