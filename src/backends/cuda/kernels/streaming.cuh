// Reads of what a run needs only once. Needs: kExceedsCache.
#pragma once

#include "types.cuh"

// If none of it could stay for the next run, it leaves the second-level cache first. That spares
// the activations, the code, and what has been prefetched.
#if HAS_CACHE_POLICY && kExceedsCache
INLINE u64 evict_first() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}
#define LOAD_ONCE(words, from, kind, size)                                                   \
  asm volatile("ld.global" kind ".L2::cache_hint" size ".v4.u32 {%0, %1, %2, %3}, [%4], %5;" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])              \
               : "l"(from), "l"(evict_first()))
#else
#define LOAD_ONCE(words, from, kind, size)                                      \
  asm volatile("ld.global" kind size ".v4.u32 {%0, %1, %2, %3}, [%4];"          \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) \
               : "l"(from))
#endif

INLINE void stream_weights(u32 (&words)[4], const void* from) {
#if HAS_CACHE_HINTS
  LOAD_ONCE(words, from, ".nc.L1::no_allocate", ".L2::128B");
#else
  LOAD_ONCE(words, from, ".nc", "");
#endif
}

// Of a KV cache, which this kernel may have written. Memory is quicker to give a row whole.
template <class T>
INLINE Pack<T, 8> stream_features(const T* from) {
  Pack<u32, 2 * sizeof(T)> pack;
#pragma unroll
  for (int i = 0; i < 2 * sizeof(T); i += 4) {
    u32* const words = pack.elements + i;
#if HAS_CACHE_POLICY
    LOAD_ONCE(words, reinterpret_cast<const u32*>(from) + i, "", ".L2::256B");
#else
    LOAD_ONCE(words, reinterpret_cast<const u32*>(from) + i, "", "");
#endif
  }
  return bit_cast<Pack<T, 8>>(pack);
}

// Each warp of the grid brings its share of these bytes into the second-level cache. Needs TMA.
INLINE void prefetch_share(const u8* from, int bytes) {
  const int each = ceil_div(ceil_div(bytes, 128), int(gridDim.x) * (kThreads / 32)) * 128;
  const int first = int(blockIdx.x * kThreads + threadIdx.x) / 32 * each;
  if (threadIdx.x % 32 != 0 || first >= bytes) return;
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from + first),
               "r"(lesser(each, bytes - first)));
}
