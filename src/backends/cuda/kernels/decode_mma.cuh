// A warp's online softmax over chunks of 16-bit keys, which go straight into mma.
#pragma once

#include "decode_chunk.cuh"

struct Running {
  Eight queries[2][kDepthParts];
  // These are transposed, values times weights, so that eight queries fill a tile. Of tile j in a
  // part, a thread holds features lane / 4 * 8 + 2 * j and the next, each for two queries.
  float sums[kHalves][kWidthParts * 4][4];
  float largest[2];
  float total[2];

  INLINE static int summed_row(int cell) { return threadIdx.x % 4 * 2 + cell % 2; }

  INLINE void start(const Shared& shared) {
    *this = {};
    largest[0] = largest[1] = fn::lowest<float>();
#pragma unroll
    for (int i = 0; i < kHalves * kDepthParts; ++i) {
      const int row = i / kDepthParts * 8 + threadIdx.x % 32 / 4;
      const int feature = i % kDepthParts * 32 + threadIdx.x % 4 * 8;
      if (row < kRows && feature < kDepth) {
        queries[i / kDepthParts][i % kDepthParts] = load_pack<8>(shared.queries[row] + feature);
      }
    }
  }

  INLINE void take(const Chunk& chunk, Index first, Index end) {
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
    u32 weights[kHalves][2];
    u32 remainders[kHalves][2];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      float x[4];
      float most = largest[half];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        x[i] = biased(scores[i / 2][half * 2 + i % 2], kHasBias ? chunk.bias[half][i] : 0.0f);
        if (first + Chunk::weight_key(i) >= end) x[i] = fn::lowest<float>();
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
        weights[half][i] = rounded.words[0];
        remainders[half][i] =
            narrow_pair<Element>(x[2 * i] - widen(rounded[0]), x[2 * i + 1] - widen(rounded[1]));
      }
      const float decays[2] = {__shfl_sync(0xFFFFFFFF, decay, summed_row(0) * 4),
                               __shfl_sync(0xFFFFFFFF, decay, summed_row(1) * 4)};
#pragma unroll
      for (int i = 0; i < kWidthParts * 16; ++i) sums[half][i / 4][i % 4] *= decays[i % 2];
    }
#pragma unroll
    for (int i = 0; i < kWidthParts * 4; ++i) {
      const auto word = [&](int value) { return chunk.values[value][i / 4].words[i % 4]; };
      const u32 x[4] = {
          __byte_perm(word(0), word(1), 0x5410), __byte_perm(word(0), word(1), 0x7632),
          __byte_perm(word(2), word(3), 0x5410), __byte_perm(word(2), word(3), 0x7632)};
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        mma<Element>(sums[half][i], x, weights[half]);
        mma<Element>(sums[half][i], x, remainders[half]);
      }
    }
  }

  INLINE void publish(Shared& shared) {
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const int row = half * 8 + threadIdx.x % 32 / 4;
      const float all = across_row(total[half], [](float p, float q) { return p + q; });
      if (row < kRows && threadIdx.x % 4 == 0) shared.scales[warp][row] = {largest[half], all};
#pragma unroll
      for (int i = 0; i < kWidthParts * 16; ++i) {
        const int query = half * 8 + summed_row(i);
        const int feature = i / 16 * 64 + threadIdx.x % 32 / 4 * 8 + i % 16 / 2;
        if (query < kRows && feature < kWidth) {
          shared.sums[warp][query][feature] = sums[half][i / 4][i % 4];
        }
      }
    }
  }
};
