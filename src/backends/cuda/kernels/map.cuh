// Elementwise kernels. Needs: kThreads, kUnroll.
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

// The elements that do not fill a vector.
template <class Body, class Tail>
INLINE void map_tail(const Args& a, Index size) {
  const Index at = size / Body::lanes * Body::lanes + threadIdx.x;
  if (blockIdx.x == 0 && at < size) finish<Tail>(a, kNoAnchor, at);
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
