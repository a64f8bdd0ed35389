// Reductions over threads, in a fixed order. Needs: kThreads.
#pragma once

#include "cluster.cuh"

// Feeds `consume` the vectors that lie Stride apart, with several reads in flight.
template <class E, int Stride, class Load, class Consume>
INLINE void walk(Index first, Index end, Load load, Consume consume) {
  constexpr int kReads = 4;
#pragma unroll 1
  for (Index at = first; at < end; at += kReads * Stride) {
    // The last batch repeats a read rather than make its reads one by one.
    typename E::Loaded loaded[kReads];
#pragma unroll
    for (int i = 0; i < kReads; ++i) loaded[i] = load(at + i * Stride < end ? at + i * Stride : at);
#pragma unroll
    for (int i = 0; i < kReads; ++i) {
      if (at + i * Stride < end) consume(loaded[i], at + i * Stride);
    }
  }
}

template <class T>
INLINE T shuffle_xor(const T& value, int mask) {
  u32 words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32& word : words) word = __shfl_xor_sync(0xFFFFFFFF, word, mask);
  return bit_cast<T>(words);
}

// Every thread of the block calls this, and gets the total of its team: Team threads, Spacing
// apart. `combine` must be commutative.
template <int Team, int Spacing, class T, class Combine>
INLINE T team_reduce(T value, Combine combine) {
  constexpr int span = Team * Spacing;
#pragma unroll
  for (int mask = Spacing; mask < lesser(span, 32); mask *= 2) {
    value = combine(value, shuffle_xor(value, mask));
  }
  if constexpr (span > 32 && Team > 1) {
    constexpr int width = lesser(Spacing, 32);
    __shared__ T partial[kThreads / 32][width];
    const int lane = threadIdx.x % 32;
    __syncthreads();
    if (lane < width) partial[threadIdx.x / 32][lane] = value;
    __syncthreads();
    const int first = threadIdx.x / span * (span / 32);
    if constexpr (Spacing == 1) {
      value = team_reduce<span / 32, 1>(partial[first + lane % (span / 32)][0], combine);
    } else {
      constexpr int step = Spacing / width;
      const int mine = first + threadIdx.x / 32 % step;
      value = partial[mine][lane % width];
#pragma unroll
      for (int warp = step; warp < span / 32; warp += step) {
        value = combine(value, partial[mine + warp][lane % width]);
      }
    }
  }
  return value;
}

// The same for a team that is Team threads in each of the Blocks blocks of a cluster. Round tells
// the calls of one kernel apart.
template <int Team, int Blocks, int Round, class T, class Combine>
INLINE T row_reduce(T value, Combine combine) {
  if constexpr (Blocks > 1 && Round == 0) cluster_arrive();
  value = team_reduce<Team, 1>(value, combine);
  if constexpr (Blocks > 1) {
    __shared__ T partial[Blocks];
    if constexpr (Round == 0) cluster_wait();  // A block must have started to be written to.
    if (threadIdx.x < Blocks) *in_block(&partial[blockIdx.x % Blocks], threadIdx.x) = value;
    cluster_arrive();
    cluster_wait();
    value = partial[0];
#pragma unroll
    for (int block = 1; block < Blocks; ++block) value = combine(value, partial[block]);
  }
  return value;
}
