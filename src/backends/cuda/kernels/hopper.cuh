// The barriers, bulk copies and warpgroup instructions of sm_90a.
#pragma once

#include "types.cuh"

INLINE void init_barrier(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
// Lets TMA and wgmma see what this thread has stored in shared memory.
INLINE void publish_to_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
INLINE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  publish_to_async_proxy();
}
INLINE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
INLINE void arrive_in_block(u32 barrier, u32 rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}
INLINE void arrive_expecting(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}
// Returns when the phase of this parity is over. On a new barrier, that of parity 1 is.
INLINE void wait_for_phase(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done; again:"
      "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

INLINE uint4 load_shared(u32 from) {
  uint4 words;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(from)
               : "memory");
  return words;
}

INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
INLINE void load_box(u32 to, const TensorMap& map, u32 barrier, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z)
      : "memory");
}
INLINE void load_box(u32 to, const TensorMap& map, u32 barrier, int x, int y, int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}
// To the same place, and the same barrier, in each block of the mask.
INLINE void broadcast_box(u32 to, const TensorMap& map, u32 barrier, int x, int y, int z,
                          u16 blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(blocks)
      : "memory");
}
INLINE void prefetch_box(const TensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x),
               "r"(y), "r"(z)
               : "memory");
}
// The cells that one tap of successive windows reads, from the window at `corner` of an image or a
// volume. `taps` starts with the innermost axis.
template <class Cell, int Rank>
INLINE void load_window_cells(u32 to, const TensorMap& map, u32 barrier, int channel,
                              const Cell (&corner)[Rank], int image, const u16 (&taps)[3]) {
  if constexpr (Rank == 2) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(int(corner[1])), "r"(int(corner[0])), "r"(image),
        "h"(taps[0]), "h"(taps[1])
        : "memory");
  } else if constexpr (Rank == 3) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(int(corner[2])), "r"(int(corner[1])),
        "r"(int(corner[0])), "r"(image), "h"(taps[0]), "h"(taps[1]), "h"(taps[2])
        : "memory");
  }
}

// Lines of 128 bytes with the 128-byte swizzle, in groups of eight that are 1024 bytes apart.
INLINE u64 matrix_descriptor(u32 address) {
  return u64(1) << 62 | u64(1024 / 16) << 32 | u64(1) << 16 | (address & 0x3FFFF) >> 4;
}
INLINE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
INLINE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// Keeps the compiler from moving a use of these registers across the wait.
template <int N>
INLINE void pin_registers(float (&values)[N]) {
#pragma unroll
  for (float& value : values) asm volatile("" : "+f"(value)::"memory");
}
template <class Integer, int N>
INLINE void pin_registers(Integer (&values)[N]) {
#pragma unroll
  for (Integer& value : values) asm volatile("" : "+r"(value)::"memory");
}

template <int Count>
INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
INLINE void claim_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
