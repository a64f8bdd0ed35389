// Scatter. Needs: Updates, Positions, base(), kSize of an element with its Word, VALUE, BITS and
// STORE, and the size count() of the updates. With a reduction, also
// reduced(a, b), or ADDS_WORDS for a sum of integers.
#if defined(ADDS_WORDS) || defined(REDUCES)
layout(buffer_reference, buffer_reference_align = kSize) buffer Cell { Word word; };
#endif

void run() {
  const Index at = block * kThreads + thread;
  if (at >= count()) return;
  Updates_Type update[1];
  i64 position[1];
  Updates_evaluate(update, at);
  Positions_evaluate(position, at);
  const u64 cell = address(base(), Index(position[0]), kSize);
#if defined(ADDS_WORDS)
  atomicAdd(Cell(cell).word, BITS(update[0]));
#elif defined(REDUCES)
  // An update that changes nothing writes nothing, which spares a max or a min most contention.
  Word seen = atomicOr(Cell(cell).word, Word(0));
  for (bool placed = false; !placed;) {
    const Word wanted = BITS(reduced(VALUE(seen), update[0]));
    Word found = seen;
    if (wanted != seen) found = atomicCompSwap(Cell(cell).word, seen, wanted);
    placed = found == seen;
    seen = found;
  }
#else
  STORE(cell, BITS(update[0]));
#endif
}
