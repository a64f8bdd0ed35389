// The least and the greatest of what a kernel stores. Each thread keeps its own in its Args, and
// hands them in at its end. Needs: kThreads.
#pragma once

#include "functions.cuh"

struct Extremes {
  float low = fn::highest<float>();
  float high = fn::lowest<float>();

  INLINE void add(float x) { low = fn::min(low, x), high = fn::max(high, x); }

  // Every thread calls it. The results were stored as T, whose rounding keeps their order.
  template <class T, bool ThroughSharedMemory>
  INLINE void publish(float* cells) {
    over_warp();
    if constexpr (ThroughSharedMemory && kThreads > 32) {
      __shared__ float2 warps[kThreads / 32];
      if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = {low, high};
      __syncthreads();
      if (threadIdx.x >= 32) return;
      const float2 own = warps[threadIdx.x % (kThreads / 32)];
      low = own.x, high = own.y;
      over_warp();
    }
    // A warp that has stored nothing may not have waited for the kernel that resets the cells.
    if (threadIdx.x % 32 >= 2 || low > high) return;
    const bool raises = threadIdx.x % 32 == 1;
    move(cells + raises, widen(narrow<T>(raises ? high : low)), raises);
  }

 private:
  INLINE void over_warp() {
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
      low = fn::min(low, __shfl_xor_sync(0xFFFFFFFF, low, mask));
      high = fn::max(high, __shfl_xor_sync(0xFFFFFFFF, high, mask));
    }
  }

  // Floats order as their bits do, and negative ones the other way round. NaN gets the far end.
  INLINE static void move(float* cell, float x, bool raises) {
    const i32 bits = x == x ? __float_as_int(x) : raises ? 0x7FFFFFFF : -1;
    // Atomics on one address take turns, and few would change it.
    const float known = *static_cast<volatile float*>(cell);
    if (__float_as_int(known) == bits || (raises ? x < known : x > known)) return;
    i32* const as_signed = reinterpret_cast<i32*>(cell);
    u32* const as_unsigned = reinterpret_cast<u32*>(cell);
    if (bits >= 0) {
      raises ? atomicMax(as_signed, bits) : atomicMin(as_signed, bits);
    } else {
      raises ? atomicMin(as_unsigned, u32(bits)) : atomicMax(as_unsigned, u32(bits));
    }
  }
};

// It stands in for the kernel's Parameters, which cannot be written to.
struct Args {
  const TensorMap* maps;
  void* const* pointers;
  const i64* dims;
  mutable Extremes extremes;
};
