// The warp-level tensor-core instructions.
#pragma once

#include "types.cuh"

// Four matrices of 8 rows of 16 bytes. Each lane names one row.
INLINE void load_matrices(u32 (&r)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}
INLINE void load_transposed_matrices(u32 (&r)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(row)
               : "memory");
}

#define MMA(shape_and_types)                                             \
  asm("mma.sync.aligned." shape_and_types                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])       \
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))

// sums (16 x 8) += x (16 rows of 32 bytes) times y (8 rows of 32 bytes), transposed.
template <class T>
INLINE void mma(float* sums, const u32* x, const u32* y) {
#if HAS_SHORT_MMA
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, "
        "%1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(x[2 * half]), "r"(x[2 * half + 1]), "r"(y[half]));
  }
#else
  if constexpr (is_same<T, f16>) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (is_same<T, bf16>) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
#endif
}

#ifdef FLOAT8_RIGHT
// Two of the four in a word.
template <class T>
INLINE u32 as_float16_pair(u32 word, int half) {
  u32 pair = __byte_perm(word, 0, half == 0 ? 0x1404 : 0x3424);
  if constexpr (is_same<T, e4m3>) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(word >> half * 16)));
  }
  return pair;
}

// The same for float8. BYTE_TYPES names those of x and y, and FLOAT8_RIGHT is y's.
template <class T>
INLINE void mma_of_float8(float* total, const u32* x, const u32* y) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1204
  // The tensor cores keep too few bits for a long sum.
  float sums[4] = {};
  MMA("m16n8k32.row.col.f32." BYTE_TYPES ".f32");
#pragma unroll
  for (int i = 0; i < 4; ++i) total[i] += sums[i];
#else
  // An older compiler does not know that instruction.
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    u32 left[4], right[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      left[i] = as_float16_pair<T>(x[2 * half + i % 2], i / 2);
      right[i / 2] = as_float16_pair<FLOAT8_RIGHT>(y[half], i / 2);
    }
    mma<f16>(total, left, right);
  }
#endif
}
#elif defined(BYTE_TYPES)
// The same for bytes, which are summed exactly. BYTE_TYPES names those of x and y.
template <class T>
INLINE void mma(i32* sums, const u32* x, const u32* y) {
#if HAS_SHORT_MMA
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32." BYTE_TYPES ".s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[i % 2 * 2]), "+r"(sums[i % 2 * 2 + 1])
        : "r"(x[i]), "r"(y[i / 2]));
  }
#else
  asm("mma.sync.aligned.m16n8k32.row.col.s32." BYTE_TYPES
      ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
#endif
}
#endif

// The tensor cores would truncate.
template <class T>
INLINE void round_for_mma(u32 (&r)[4]) {
  if constexpr (is_same<T, float>) {
#pragma unroll
    for (u32& word : r) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  }
}

// Over the four lanes that share a row of the accumulators.
template <class Combine>
INLINE float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(0xFFFFFFFF, value, 1));
  return combine(value, __shfl_xor_sync(0xFFFFFFFF, value, 2));
}
