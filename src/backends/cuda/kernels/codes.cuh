// A GEMM's B as blocks of codes, in a line along the depth for each column. They become Elements on
// their way to the tensor cores, so no wide copy of the weights exists.
// Needs, beyond gemm.cuh: kBits, kBlock, kHasZeros, codes(a), scales(a) and zeros(a).
#pragma once

#include "gemm.cuh"
#include "interleave.cuh"

// A chunk is what fills 16 bytes as Elements. It lies within one block.
constexpr int kChunkCodes = 16 / sizeof(Element);
constexpr int kChunkBits = kChunkCodes * kBits;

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

INLINE u64 codes_at(const Args& a, Index column, Index k) {
  const u8* const from =
      codes(a) + (i64(column) * depth(a) + lesser(k, depth(a) - kChunkCodes)) * kBits / 8;
  if (kChunkBits == 16) return *reinterpret_cast<const u16*>(from);
  return kChunkBits == 32 ? *reinterpret_cast<const u32*>(from)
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

// Word `i` of the four that a chunk's numbers fill. In the right bits of the mantissa of a power of
// two, a code counts whole units.
template <class T = Element>
INLINE u32 dequantize(u64 chunk, int i, Scaling by) {
  if constexpr (is_same<T, f16>) {
    // Of 4 bits, the second code stays where it is in its byte, and so goes into 64, not 1024.
    constexpr u32 kMask = kBits == 4 ? 0x00F0000F : 0x00FF00FF;
    constexpr u32 kPowers = kBits == 4 ? 0x54006400 : 0x64006400;
    constexpr u32 kMiddle = kBits == 4 ? 0x00800008 : 0x00800080;
    u32 pair =
        __byte_perm(u32(chunk), u32(chunk >> 32), kBits == 4 ? 0x0101 * i : 0x0100 + 0x0202 * i);
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(pair) : "n"(kMask), "r"(kPowers));
    pair = half_sub(pair, kHasZeros ? kPowers : kPowers | kMiddle);
    if (kHasZeros) pair = half_sub(pair, twice(f16{bit_cast<u16>(by.zero)}));
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(twice(f16{bit_cast<u16>(by.scale)})));
    return pair;
  } else {
    const auto number = [&](int at) {
      const u32 code = u32(chunk >> at * kBits) & (1 << kBits) - 1;
      const float steps =
          __uint_as_float(0x4B000000 | code) - float((1 << 23) + (kHasZeros ? 0 : 1 << kBits - 1));
      return fn::mul(kHasZeros ? steps - widen(by.zero) : steps, widen(by.scale));
    };
    if constexpr (sizeof(T) == 4) {
      return __float_as_uint(number(i));
    } else {
      return narrow_pair<T>(number(2 * i), number(2 * i + 1));
    }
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
