// What a thread of gemm_mixed.cuh holds of B: the codes and the scales of one line of 128 bytes,
// in each of its columns.
// Needs, beyond codes.cuh: kBlocks and kScalesAreAligned.
#pragma once

#include "codes.cuh"
#include "hopper.cuh"
#include "mma.cuh"

constexpr int kLineDepth = 1024 / kBits;
constexpr int kLineScalings = greater(kLineDepth / kScaleRun, 8);
// The codes of a run share a scale, and are dequantized together.
constexpr int kRunDepth = lesser(kLineDepth / kLineScalings, 32);

// A thread has two columns of each block, eight apart.
INLINE int own_column(int i) {
  return (threadIdx.x / 128 * kBlocks + i / 2) * 64 + threadIdx.x % 128 / 32 * 16 + i % 2 * 8 +
         threadIdx.x % 32 / 4;
}

// From a swizzled tile. Pieces of 16 bytes are loaded in their order, and the last one is at hand.
#if kInFragments
struct LineCodes {
  u32 words[kBlocks][4];

  INLINE void load(u32 tile, int piece) {
    if (piece % 2 == 1) return;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int column =
          (threadIdx.x / 128 * kBlocks + block) * 64 + threadIdx.x % 128 / 32 * 16 + lane % 16;
      load_matrices(words[block], tile + column * 128 + ((piece + lane / 16) ^ lane % 8) * 16);
    }
  }
  INLINE u32 of(int i, int piece) const { return words[i / 2][piece % 2 * 2 + i % 2]; }
};
#else
struct LineCodes {
  uint4 pieces[2 * kBlocks];

  INLINE void load(u32 tile, int piece) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      pieces[i] = load_shared(tile + own_column(i) * 128 + (piece ^ lane / 4) * 16);
    }
  }
  INLINE uint4 of(int i, int /*piece*/) const { return pieces[i]; }
};
#endif

#if kScalesAreAligned
// One load gives all of a line's: two, four or eight.
struct LineScalings {
  using Line = Pack<Element, kLineDepth / kBlock>;
  Line scale[2 * kBlocks];
  Line zero[2 * kBlocks];

  INLINE void load(const Args& a, Index first_column, Index k) {
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const Index block = block_at(a, lesser(first_column + own_column(i), columns(a) - 1),
                                   lesser(k, depth(a) - kLineDepth));
      read_ahead(scale[i].words, scales(a) + block);
      if (kHasZeros) read_ahead(zero[i].words, zeros(a) + block);
    }
  }

  INLINE Scaling of_run(int i, int run) const {
    const int at = run * kRunDepth / kBlock;
    return {scale[i][at], kHasZeros ? zero[i][at] : Element()};
  }

 private:
  INLINE static void read_ahead(u32 (&to)[1], const Element* from) {
    asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
  }
  INLINE static void read_ahead(u32 (&to)[2], const Element* from) {
    asm volatile("ld.global.L2::128B.v2.u32 {%0, %1}, [%2];"
                 : "=r"(to[0]), "=r"(to[1])
                 : "l"(from));
  }
  INLINE static void read_ahead(u32 (&to)[4], const Element* from) {
    asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  }
};
#else
// They may lie at any address, so the four lanes that share a column each read a quarter, and hand
// them round.
struct LineScalings {
  static constexpr int kOwn = kLineScalings / 4;
  Scaling each[2 * kBlocks][kOwn];

  INLINE void load(const Args& a, Index first_column, Index k) {
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const Index column = lesser(first_column + own_column(i), columns(a) - 1);
#pragma unroll
      for (int j = 0; j < kOwn; ++j) {
        const Index block =
            block_at(a, column, k + (threadIdx.x % 4 * kOwn + j) * (kLineDepth / kLineScalings));
        each[i][j].scale = read_ahead(scales(a) + block);
        if (kHasZeros) each[i][j].zero = read_ahead(zeros(a) + block);
      }
    }
  }

  INLINE Scaling of_run(int i, int run) const {
    const int at = run * kRunDepth / (kLineDepth / kLineScalings);
    const auto from_owner = [&](Element low, Element high) {
      asm("{ .reg .b32 pair; mov.b32 pair, {%0, %1};"
          "  shfl.sync.idx.b32 pair, pair, %2, 0x1C1F, 0xFFFFFFFF; mov.b32 {%0, %1}, pair; }"
          : "+h"(low.bits), "+h"(high.bits)
          : "r"(at / kOwn));
      return Scaling{low, high};
    };
    const int j = at % kOwn;
    if (kHasZeros) return from_owner(each[i][j].scale, each[i][j].zero);
    const Scaling two = from_owner(each[i][j & ~1].scale, each[i][j | 1].scale);
    return {j % 2 == 0 ? two.scale : two.zero};
  }

 private:
  INLINE static Element read_ahead(const Element* from) {
    Element value;
    asm volatile("ld.global.L2::128B.b16 %0, [%1];" : "=h"(value.bits) : "l"(from));
    return value;
  }
};
#endif
