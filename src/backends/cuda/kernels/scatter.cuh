// Scatter. Needs: Updates, Positions, kThreads, and the sizes count(a) of the updates and cells(a)
// of the base.
#pragma once

#include "reductions.cuh"

// Calls place(cell, update) for this thread's update.
template <class Stored, class Place>
INLINE void place_update(const Args& a, Stored* base, Place place) {
  const Index at = Index(blockIdx.x) * kThreads + threadIdx.x;
  if (at >= count(a)) return;
  Updates::Type update;
  i64 position;
  evaluate<Updates>(a, &update, at);
  evaluate<Positions>(a, &position, at);
  // While steps are timed they run out of order, and may read stale positions.
  place(base + fn::clamp_index(position, cells(a)), update);
}

template <class Stored>
INLINE void scatter_replacing(const Args& a, Stored* base) {
  place_update(a, base, [](Stored* cell, Updates::Type update) { *cell = narrow<Stored>(update); });
}

template <class T>
INLINE void scatter_adding(const Args& a, T* base) {
  place_update(a, base, [](T* cell, T update) {
    using Addend = decltype(fn::wrapping(update));
    atomicAdd(reinterpret_cast<Addend*>(cell), Addend(update));
  });
}

// An update that changes nothing writes nothing, which spares a max or a min most contention.
template <class Reduction, class Word, class T>
INLINE void scatter_combining(const Args& a, T* base) {
  place_update(a, base, [](T* cell, T update) {
    Word* const word = reinterpret_cast<Word*>(cell);
    for (Word seen = *static_cast<volatile Word*>(word);;) {
      const Word combined = bit_cast<Word>(Reduction::combine(bit_cast<T>(seen), update));
      if (combined == seen) return;
      const Word found = atomicCAS(word, seen, combined);
      if (found == seen) return;
      seen = found;
    }
  });
}
