// Elementwise loops. Needs: kUnroll, and either Body and size(), or EACH_PART, for each of which
// there are an expression and the sizes _size() and _first(), its first workgroup.
// With kHasTail, Tail takes the elements that do not fill a vector. For a transposition: kTogether,
// across() and width().
#ifdef kTogether
// For a result [..., across, width] whose input is contiguous along `across`. Neighbouring threads
// cover a patch of both axes, so that their reads and their writes each fill whole sectors.
Index place(Index vector) {
  const Index vectors = quotient(width(), Body_lanes), patches = quotient(vectors, kTogether);
  const Index line = quotient(vector, kTogether);
  const Index strip = quotient(line, across());
  const Index row = quotient(strip, patches) * across() + remainder(line, across());
  return row * vectors + remainder(strip, patches) * kTogether + remainder(vector, kTogether);
}
#else
Index place(Index vector) { return vector; }
#endif

#define MAP(E, first_block, elements)                                              \
  {                                                                                \
    const Index count = quotient(elements, E##_lanes);                             \
    const Index first = (block - first_block) * (kThreads * kUnroll) + thread;     \
    if (block >= first_block && first < count) {                                   \
      E##_Loaded loaded[kUnroll];                                                  \
      UNROLL for (int i = 0; i < kUnroll; ++i)                                     \
        loaded[i] = E##_load(place(min(first + i * kThreads, count - 1)) * E##_lanes); \
      UNROLL for (int i = 0; i < kUnroll; ++i) {                                   \
        const Index vector = first + i * kThreads;                                 \
        if (vector < count) E##_finish(loaded[i], place(vector) * E##_lanes);      \
      }                                                                            \
    }                                                                              \
  }

void run() {
#ifdef EACH_PART
#define MAP_PART(E) MAP(E, E##_first(), E##_size())
  EACH_PART(MAP_PART)
#else
  MAP(Body, 0, size())
#if kHasTail
  const Index at = size() - remainder(size(), Body_lanes) + thread;
  if (block == 0 && at < size()) Tail_finish(Tail_load(at), at);
#endif
#endif
}
