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

#ifdef BYTE_TYPES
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
