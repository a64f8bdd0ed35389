// The two GEMMs of flash_warp.cuh by plain multiply-adds, for a type that the tensor cores do not
// take.
#pragma once

#include "flash_tiles.cuh"

struct Multiplier {
  const u8* query_lines;

  template <int N>
  INLINE static void read(float (&to)[N], const u8* line, int feature) {
    const Pack<Element, N> pack = load_pack<N>(reinterpret_cast<const Element*>(line) + feature);
#pragma unroll
    for (int i = 0; i < N; ++i) to[i] = widen(pack[i]);
  }

  template <int Keys>
  INLINE void score(float (&scores)[kBlocks][Keys / 2], const u8* key_lines) const {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int feature = 0; feature < kDepth; feature += kPerChunk) {
      float x[2 * kBlocks][kPerChunk];
#pragma unroll
      for (int row = 0; row < 2 * kBlocks; ++row) {
        read(x[row], query_lines + (row * 8 + lane / 4) * KeyLines::kPitch, feature);
      }
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float y[kPerChunk];
        read(y, key_lines + (i / 2 * 8 + lane % 4 * 2 + i % 2) * KeyLines::kPitch, feature);
#pragma unroll
        for (int j = 0; j < 2 * kBlocks * kPerChunk; ++j) {
          const int row = j / kPerChunk;
          scores[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2] +=
              x[row][j % kPerChunk] * y[j % kPerChunk];
        }
      }
    }
  }

  // Each of the four lanes of a row hands its weights to the others in turn.
  template <int Keys>
  INLINE static void mix(QueryBlock* blocks, const float (&weights)[kBlocks][Keys / 2],
                         const u8* value_lines) {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float x[2 * kBlocks];
#pragma unroll
        for (int row = 0; row < 2 * kBlocks; ++row) {
          x[row] =
              __shfl_sync(0xFFFFFFFF, weights[row / 2][i / 2 * 4 + row % 2 * 2 + i % 2], owner, 4);
        }
#pragma unroll
        for (int tile = 0; tile < kWidth / 8; ++tile) {
          float y[2];
          read(y, value_lines + (i / 2 * 8 + owner * 2 + i % 2) * ValueLines::kPitch,
               tile * 8 + threadIdx.x % 4 * 2);
#pragma unroll
          for (int j = 0; j < 4 * kBlocks; ++j)
            blocks[j / 4].sum_tile(tile)[j % 4] += x[j / 2] * y[j % 2];
        }
      }
    }
  }
};
