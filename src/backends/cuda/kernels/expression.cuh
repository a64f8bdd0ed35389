// Using generated expressions. Each is a struct with:
//   lanes, Type       how many neighbouring elements one call handles, and their register type
//   anchors           how many of the op's own they take: as many, or a pair each
//   load(a, at...)    starts every read, and returns a Loaded
//   compute(a, loaded, anchor, values, at...)
//   store(a, values, at...)
// `at` is one index for each group of axes; the lanes run along the last. Keeping `load` apart
// lets a kernel put many reads in flight before it needs the first.
#pragma once

#include "functions.cuh"

constexpr const float* kNoAnchor = nullptr;

template <class E, class Args, class... At>
INLINE void evaluate(const Args& a, typename E::Type* values, At... at) {
  E::compute(a, E::load(a, at...), kNoAnchor, values, at...);
}

template <class E, class Args, class Anchor, class... At>
INLINE void finish_loaded(const Args& a, const typename E::Loaded& loaded, const Anchor* anchor,
                          At... at) {
  typename E::Type values[E::lanes];
  E::compute(a, loaded, anchor, values, at...);
  E::store(a, values, at...);
}

template <class E, class Args, class Anchor, class... At>
INLINE void finish(const Args& a, const Anchor* anchor, At... at) {
  finish_loaded<E>(a, E::load(a, at...), anchor, at...);
}
