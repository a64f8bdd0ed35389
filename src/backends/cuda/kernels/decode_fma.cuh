// A warp's online softmax over chunks of keys, by plain multiply-adds. Each four lanes share two
// keys of a chunk, and keep a softmax of their own until the end.
#pragma once

#include "decode_chunk.cuh"

struct Running {
  const Shared* shared;
  float sums[kRows][kWidthParts * 8];
  float largest[kRows];
  float total[kRows];

  INLINE static int feature_of(int i) { return i / 8 * 32 + threadIdx.x % 4 * 8 + i % 8; }

  INLINE void start(const Shared& filled) {
    *this = {&filled};
#pragma unroll
    for (float& most : largest) most = fn::lowest<float>();
  }

  INLINE void take(const Chunk& chunk, Index first, Index end) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      float x[2] = {};
#pragma unroll
      for (int part = 0; part < kDepthParts; ++part) {
        if (feature_of(part * 8) >= kDepth) continue;
        const Eight query = load_pack<8>(shared->queries[row] + feature_of(part * 8));
#pragma unroll
        for (int i = 0; i < 16; ++i)
          x[i % 2] += widen(query[i / 2]) * widen(chunk.keys[i % 2][part][i / 2]);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        x[i] = biased(across_row(x[i], [](float p, float q) { return p + q; }),
                      kHasBias ? chunk.bias[row][i] : 0.0f);
        if (first + Chunk::weight_key(i) >= end) x[i] = fn::lowest<float>();
      }
      const float most = fmaxf(largest[row], fmaxf(x[0], x[1]));
      const float decay = weight_of(largest[row], most);
      largest[row] = most;
#pragma unroll
      for (float& score : x) score = weight_of(score, most);
      total[row] = total[row] * decay + x[0] + x[1];
#pragma unroll
      for (int i = 0; i < kWidthParts * 8; ++i) {
        sums[row][i] *= decay;
#pragma unroll
        for (int j = 0; j < 2; ++j) {
          if (first + Chunk::weight_key(j) >= end) continue;
          sums[row][i] += x[j] * widen(chunk.values[j][i / 8][i % 8]);
        }
      }
    }
  }

  template <class Combine>
  INLINE static float across_keys(float value, Combine combine) {
#pragma unroll
    for (int step = 4; step < 32; step *= 2) {
      value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, step));
    }
    return value;
  }

  INLINE void publish(Shared& to) {
    const auto add = [](float p, float q) { return p + q; };
    const int warp = threadIdx.x / 32;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float most = across_keys(largest[row], [](float p, float q) { return fmaxf(p, q); });
      const float weight = weight_of(largest[row], most);
      const float all = across_keys(total[row] * weight, add);
      if (threadIdx.x % 32 == 0) to.scales[warp][row] = {most, all};
#pragma unroll
      for (int i = 0; i < kWidthParts * 8; ++i) {
        const float sum = across_keys(sums[row][i] * weight, add);
        if (threadIdx.x % 32 < 4 && feature_of(i) < kWidth) to.sums[warp][row][feature_of(i)] = sum;
      }
    }
  }
};
