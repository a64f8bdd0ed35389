// Elementwise kernels. Needs: kUnroll, and either Body and size(a), or EACH_PART, for each of which
// there are an expression and the sizes _size(a) and _first(a), its first block.
// With kHasTail, Tail takes the elements that do not fill a vector. For a transposition: kTogether,
// across(a) and width(a).
#pragma once

// Covers vectors [0, count) of E from block `block`. `place` says where each vector starts.
template <class E, class Place>
INLINE void map_vectors(const Args& a, Index block, Index count, Place place) {
  const Index first = block * (kThreads * kUnroll) + threadIdx.x;
  if (first >= count) return;
  typename E::Loaded loaded[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    loaded[i] = E::load(a, place(lesser(first + i * kThreads, count - 1)));
  }
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const Index vector = first + i * kThreads;
    if (vector < count) finish_loaded<E>(a, loaded[i], kNoAnchor, place(vector));
  }
}

template <class E>
INLINE void map_in_order(const Args& a, Index block, Index size) {
  map_vectors<E>(a, block, size / E::lanes, [](Index vector) { return vector * E::lanes; });
}

// For a result [..., across, width] whose input is contiguous along `across`. A warp covers a
// patch of both axes, so that its reads and its writes each fill whole sectors.
template <class E, int Together>
INLINE void map_transposing(const Args& a, Index size, UIndex across, UIndex width) {
  map_vectors<E>(a, blockIdx.x, size / E::lanes, [&](UIndex vector) {
    const UIndex patches = width / (Together * E::lanes);
    const UIndex line = vector / Together;
    const UIndex strip = line / across;
    const UIndex row = strip / patches * across + line % across;
    return Index(row * width + (strip % patches * Together + vector % Together) * E::lanes);
  });
}

INLINE void run(const Args& a) {
  wait_for_inputs();
  const Index block = blockIdx.x;
#ifdef EACH_PART
#define MAP_PART(E) \
  if (block >= E##_first(a)) map_in_order<E>(a, block - E##_first(a), E##_size(a));
  EACH_PART(MAP_PART)
#elif defined(kTogether)
  map_transposing<Body, kTogether>(a, size(a), across(a), width(a));
#else
  map_in_order<Body>(a, block, size(a));
#endif
#if kHasTail
  const Index at = size(a) / Body::lanes * Body::lanes + threadIdx.x;
  if (block == 0 && at < size(a)) finish<Tail>(a, kNoAnchor, at);
#endif
}
