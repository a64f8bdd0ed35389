// Defines BODY(map), an elementwise loop. Include it once for each expression, after defining
// BODY(name) as that expression's name for things. Needs: kUnroll, and place(vector).

// Covers vectors [0, count) from workgroup `first_block`.
void BODY(map)(Index first_block, Index count) {
  const Index first = (block - first_block) * (kThreads * kUnroll) + thread;
  if (block < first_block || first >= count) return;
  BODY(Loaded) loaded[kUnroll];
  UNROLL for (int i = 0; i < kUnroll; ++i) {
    loaded[i] = BODY(load)(place(min(first + i * kThreads, count - 1)) * BODY(lanes));
  }
  UNROLL for (int i = 0; i < kUnroll; ++i) {
    const Index vector = first + i * kThreads;
    if (vector < count) BODY(finish)(loaded[i], place(vector) * BODY(lanes));
  }
}

#undef BODY
