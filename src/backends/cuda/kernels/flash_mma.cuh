// The two GEMMs of flash_warp.cuh, on the tensor cores. Needs: kEmulation.
#pragma once

#include "flash_tiles.cuh"
#include "pieces.cuh"

constexpr bool kIsWide = sizeof(Element) == 4;

struct Multiplier {
  static constexpr int kSlices = KeyLines::kChunks / 2;
  // Other queries would take too many registers, and are read again for each tile.
  static constexpr bool kKeeps = !kIsWide && kDepth <= 256;
  LeftOperand kept[kBlocks][kKeeps ? kSlices : 1];
  u32 query_lines;

  INLINE explicit Multiplier(const u8* queries) : query_lines(shared_address(queries)) {
#pragma unroll
    for (int i = 0; kKeeps && i < kBlocks * kSlices; ++i) {
      kept[i / kSlices][i % kSlices] = read_query(i / kSlices, i % kSlices);
    }
  }

  INLINE LeftOperand read_query(int block, int slice) const {
    const int lane = threadIdx.x % 32;
    LeftOperand x;
    load_matrices(x.high, query_lines + (block * 16 + lane % 16) * KeyLines::kPitch +
                              (2 * slice + lane / 16) * 16);
    x.cut();
    return x;
  }

  template <int Keys>
  INLINE void score(float (&scores)[kBlocks][Keys / 2], const u8* key_lines) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      LeftOperand x[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b)
        x[b] = kKeeps ? kept[b][kKeeps ? slice : 0] : read_query(b, slice);
#pragma unroll
      for (int n = 0; n < Keys / 16; ++n) {
        RightOperand y;
        load_matrices(y.high, shared_address(key_lines) +
                                  (n * 16 + lane / 16 * 8 + lane % 8) * KeyLines::kPitch +
                                  (2 * slice + lane / 8 % 2) * 16);
        y.cut();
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
      LeftOperand x[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) x[b] = weights_of(weights[b] + n * kSliceKeys / 2);
#pragma unroll
      for (int tile = 0; tile < kSumTiles; tile += 2) {
        const RightOperand y = read_values(value_lines + n * kSliceKeys * ValueLines::kPitch, tile);
#pragma unroll
        for (int b = 0; b < kBlocks; ++b) multiply_add(blocks[b].sum_tile(tile), x[b], y);
      }
    }
  }

  // In float32 a thread's two keys are neighbours, where mma expects them 4 apart. A sum does not
  // care, so long as the values are read in the same order.
  INLINE static LeftOperand weights_of(const float* weights) {
    LeftOperand x;
    if constexpr (kIsWide) {
#pragma unroll
      for (int i = 0; i < 4; ++i) x.high[i] = __float_as_uint(weights[i % 2 * 2 + i / 2]);
    } else {
      narrow_weights(x.high, weights);
    }
    x.cut();
    return x;
  }

  INLINE static RightOperand read_values(const u8* lines, int tile) {
    const int lane = threadIdx.x % 32;
    RightOperand y;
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
    y.cut();
    return y;
  }
};
