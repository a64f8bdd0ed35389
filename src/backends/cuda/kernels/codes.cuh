// A GEMM's B as blocks of codes, in a line along the depth for each column. They become Elements on
// their way to the multipliers, so no wide copy of the weights exists. Lines are whole pieces of 16
// bytes. Needs, beyond gemm.cuh and codebook.cuh: kBits, kBlock, kScaleRun (aligned runs of so many
// codes share a scale), kHasZeros, kInFragments, codes(a), scales(a) and zeros(a).
#pragma once

#include "codebook.cuh"
#include "gemm.cuh"
#include "interleave.cuh"

// A chunk is what fills 16 bytes as Elements. It lies within one block.
constexpr int kChunkCodes = 16 / sizeof(Element);
constexpr int kChunkBits = kChunkCodes * kBits;
// A step is eight chunks. It takes so many pieces of a line, and so many chunks and scales for
// each.
constexpr int kStepPieces = greater(kChunkBits / 16, 1);
constexpr int kPieceChunks = 8 / kStepPieces;
constexpr int kPieceScalings = greater(kPieceChunks * kChunkCodes / kScaleRun, 1);
constexpr int kScalingChunks = kPieceChunks / kPieceScalings;

// Where a step is only half a piece, two steps fetch the same one, and each keeps its own half.
constexpr bool kSharesPieces = kChunkBits < 16;
INLINE UIndex fetched_depth(UIndex k) {
  return kSharesPieces ? k / (128 / kBits) * (128 / kBits) : k;
}
INLINE uint4 own_part(uint4 piece, UIndex k) {
  return fetched_depth(k) == k ? piece : uint4{piece.z, piece.w};
}

struct alignas(2 * sizeof(Element)) Scaling {
  Element scale;
  Element zero;
};

template <int Count>
struct Scalings {
  Scaling each[Count];
};

// The column that the tensor cores' line `n` holds.
INLINE Index column_of_line(const Args& a, Index n) {
  return lesser<Index>(interleaved_column(n), columns(a) - 1);
}

INLINE Index block_at(const Args& a, Index column, Index k) {
  return column * Index(UIndex(depth(a)) / kBlock) +
         Index(UIndex(lesser(k, depth(a) - 1)) / kBlock);
}

INLINE Scaling scaling_of(const Args& a, Index block) {
  return {scales(a)[block], kHasZeros ? zeros(a)[block] : Element()};
}

// They are read a few bytes at a time, and nothing else hides their trip from memory.
INLINE void prefetch_scalings(const Args& a, Index first_block, Index k) {
  constexpr int kSector = 32 / sizeof(Element) * kBlock;
  if (UIndex(k) % kSector != 0) return;
  const Index ahead = first_block + block_at(a, 0, k + kSector);
  asm volatile("prefetch.global.L2 [%0];" ::"l"(scales(a) + ahead));
  if (kHasZeros) asm volatile("prefetch.global.L2 [%0];" ::"l"(zeros(a) + ahead));
}

template <int Count = kChunkCodes>
INLINE u64 codes_at(const Args& a, Index column, Index k) {
  const u8* const from =
      codes(a) + (i64(column) * depth(a) + lesser(k, depth(a) - Count)) * kBits / 8;
  if (Count * kBits == 8) return *from;
  if (Count * kBits == 16) return *reinterpret_cast<const u16*>(from);
  return Count * kBits == 32 ? *reinterpret_cast<const u32*>(from)
                             : *reinterpret_cast<const u64*>(from);
}

INLINE u32 half_sub(u32 x, u32 y) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  return x;
}

// In this form, an instruction can pick the half from a register for nothing.
INLINE u32 twice(f16 x) {
  u32 pair;
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(x.bits));
  return pair;
}

INLINE u32 half_scaled(u32 pair, Scaling by) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(twice(f16{bit_cast<u16>(by.scale)})));
  return pair;
}

// Of two codes that lie in the mantissas of `powers`, where the middle code would be `middle`.
INLINE u32 half_number(u32 pair, u32 powers, u32 middle, Scaling by) {
  pair = half_sub(pair, kHasZeros ? powers : powers | middle);
  if (kHasZeros) pair = half_sub(pair, twice(f16{bit_cast<u16>(by.zero)}));
  return half_scaled(pair, by);
}

// In the right bits of the mantissa of a power of two, a code counts whole units.
INLINE float number_of(u64 codes, int at, Scaling by) {
  const u32 code = u32(codes >> at * kBits) & (1 << kBits) - 1;
  if (kHasCodebook) return fn::mul(look_up(code), widen(by.scale));
  const float steps =
      __uint_as_float(0x4B000000 | code) - float((1 << 23) + (kHasZeros ? 0 : 1 << kBits - 1));
  return fn::mul(kHasZeros ? steps - widen(by.zero) : steps, widen(by.scale));
}

// Word `i` of the four that a chunk's numbers fill.
template <class T = Element>
INLINE u32 dequantize(u64 chunk, int i, Scaling by) {
  if constexpr (is_same<T, f16> && !kHasCodebook) {
    // The second code stays where it is in its byte, and so goes into a lesser power than 1024.
    constexpr int kHigh = 16 + kBits % 8;
    constexpr u32 kMask = ((1 << kBits) - 1) * (1 + (1u << kHigh));
    constexpr u32 kPowers = 0x64006400 - (kBits % 8 << 26);
    constexpr u32 kMiddle = (1 << kBits - 1) * (1 + (1u << kHigh));
    u32 pair = kBits == 2 ? __byte_perm(u32(chunk) >> 4 * i, 0, 0)
                          : __byte_perm(u32(chunk), u32(chunk >> 32),
                                        kBits == 4 ? 0x0101 * i : 0x0100 + 0x0202 * i);
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(pair) : "n"(kMask), "r"(kPowers));
    return half_number(pair, kPowers, kMiddle, by);
  } else if constexpr (sizeof(T) == 4) {
    return __float_as_uint(number_of(chunk, i, by));
  } else {
    return narrow_pair<T>(number_of(chunk, 2 * i, by), number_of(chunk, 2 * i + 1, by));
  }
}

INLINE uint4 dequantize(u64 chunk, Scaling by) {
  return {dequantize(chunk, 0, by), dequantize(chunk, 1, by), dequantize(chunk, 2, by),
          dequantize(chunk, 3, by)};
}

// Of the chunks in 16 bytes of codes.
INLINE u64 chunk_of(uint4 piece, int i) {
  const u32 words[] = {piece.x, piece.y, piece.z, piece.w};
  if (kChunkBits == 64) return u64(words[2 * i + 1]) << 32 | words[2 * i];
  return words[i * kChunkBits / 32] >> i * kChunkBits % 32;
}

// Word `i` of one of the chunks in a piece. Two neighbouring chunks share a look-up.
INLINE u32 dequantize(uint4 piece, int chunk, int i, Scaling by) {
  if (!kHasCodebook || !is_same<Element, f16>) return dequantize(chunk_of(piece, chunk), i, by);
  const u32 four = __byte_perm(u32(chunk_of(piece, chunk & ~1)), u32(chunk_of(piece, chunk | 1)),
                               0x40 + 0x11 * i);
  return half_scaled(look_up_pair(four, chunk % 2), by);
}

#if kInFragments
// The same where word `i` of a piece has all that a thread needs of it.
INLINE u32 dequantize(u32 word, int chunk, int /*i*/, Scaling by) {
  if constexpr (is_same<Element, f16>) {
    const int place = chunk % 2 * 4;
    const u32 powers = 0x64006400 - place * 0x04000400;
    u32 pair = word >> chunk / 2 * 8;
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(pair) : "r"(0x000F000F << place), "r"(powers));
    return half_number(pair, powers, 0x00080008 << place, by);
  } else {
    return narrow_pair<Element>(number_of(word, chunk, by), number_of(word, chunk + 4, by));
  }
}
#endif
