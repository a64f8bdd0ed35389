// How flash_warp.cuh keeps queries, keys and values in shared memory.
#pragma once

#include "copies.cuh"
#include "flash_softmax.cuh"

constexpr int kPerChunk = 16 / sizeof(Element);

// Lines of Size elements, zero-padded to a multiple of 16, and 16 bytes more against conflicts.
template <int Size>
struct Lines {
  static constexpr int kChunks = ceil_div(Size, 16) * 16 / kPerChunk;
  static constexpr int kPitch = (kChunks + 1) * 16;

  template <int Count>
  using Fetch = Copies<ceil_div(Count* kChunks, kThreads)>;

  // The copies of Count lines from `first`, of which those from `end` on are zeros.
  template <int Count, class Row>
  INLINE static auto list(u32 to, Index first, Index end, Row row) {
    return [=](auto copy) {
#pragma unroll
      for (int pass = 0; pass < ceil_div(Count * kChunks, kThreads); ++pass) {
        const int i = pass * kThreads + threadIdx.x;
        if (Count * kChunks % kThreads != 0 && i >= Count * kChunks) break;
        const int line = i / kChunks;
        const int feature = i % kChunks * kPerChunk;
        copy(pass, to + line * kPitch + i % kChunks * 16,
             row(lesser(first + line, end - 1)) + (feature < Size ? feature : 0),
             first + line < end && feature < Size);
      }
    };
  }
};
using KeyLines = Lines<kDepth>;
using ValueLines = Lines<kWidth>;
