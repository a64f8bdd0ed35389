// Copies from global to shared memory, 16 bytes each, which are under way while the block computes.
#pragma once

#include "types.cuh"

INLINE void store_shared(u32 to, uint4 words) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words.x), "r"(words.y),
               "r"(words.z), "r"(words.w)
               : "memory");
}

// Up to Count for each thread. A list calls its argument with (i, to, from, valid) for each copy;
// if that is not valid, it writes zeros and does not read. Without cp.async the bytes wait in
// registers until `land` gets the same list. With Ahead, the cache fetches the rest of each 128
// bytes too.
template <int Count, bool Ahead = false>
class Copies {
 public:
#if HAS_ASYNC_COPY
  template <class List>
  INLINE void start(List list) {
    list([](int /*i*/, u32 to, const void* from, bool valid) {
      const int size = valid ? 16 : 0;
      if (Ahead) {
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(size)
                     : "memory");
      } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size)
                     : "memory");
      }
    });
  }
  template <class List>
  INLINE void land(List /*list*/) {}
#else
  template <class List>
  INLINE void start(List list) {
    list([&](int i, u32 /*to*/, const void* from, bool valid) {
      held_[i] = {};
      if (valid) held_[i] = __ldg(static_cast<const uint4*>(from));
    });
  }
  template <class List>
  INLINE void land(List list) {
    list([&](int i, u32 to, const void* /*from*/, bool /*valid*/) { store_shared(to, held_[i]); });
  }

 private:
  uint4 held_[Count];
#endif
};

// Ends a group of copies.
INLINE void commit_copies() {
#if HAS_ASYNC_COPY
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Until no more than so many groups are under way.
template <int Pending>
INLINE void wait_for_copies() {
#if HAS_ASYNC_COPY
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}
