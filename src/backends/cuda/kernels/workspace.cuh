// Blocks that are in no cluster add up their parts in global memory. Needs: workspace(a),
// kCounters, and kMostSplitSums, how many sums it has room for.
#pragma once

#include "types.cuh"

// The vectors in which the blocks of this sum leave their parts, `count` in all.
INLINE float4* parts_of(const Args& a, Index sum, int count) {
  return reinterpret_cast<float4*>(workspace(a) + kCounters) + sum * count;
}

// Every thread calls it once its block's part is stored. The last block may then read all parts, in
// a fixed order, so that the result does not depend on which block that is. The counter wraps to
// zero.
INLINE bool is_last_to_arrive(const Args& a, Index sum, int blocks) {
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicInc(workspace(a) + sum, blocks - 1) == blocks - 1;
  if (last) __threadfence();
  return __syncthreads_or(last);
}
