// Scatter. Needs: Updates, Positions, the element's macros, base(), and the sizes count() of the
// updates and cells() of the base. With kReduces, also reductions.glsl, kAdds and kIsInteger.
#if kReduces
layout(buffer_reference, buffer_reference_align = kElementBytes) buffer Cell { Word word; };
#endif

void run() {
  const Index at = block * kThreads + thread;
  if (at >= count()) return;
  Updates_Type update[1];
  i64 position[1];
  Updates_evaluate(update, at);
  Positions_evaluate(position, at);
  // While steps are timed they run out of order, and may read stale positions.
  const u64 cell = address(base(), fn_cell(Index(position[0]), cells()), kElementBytes);
#if kAdds && kIsInteger
  atomicAdd(Cell(cell).word, ELEMENT_BITS(update[0]));
#elif kReduces
  // An update that changes nothing writes nothing, which spares a max or a min most contention.
  Word seen = atomicOr(Cell(cell).word, Word(0));
  for (bool placed = false; !placed;) {
    const Word wanted = ELEMENT_BITS(reduced(ELEMENT_VALUE(seen), update[0]));
    Word found = seen;
    if (wanted != seen) found = atomicCompSwap(Cell(cell).word, seen, wanted);
    placed = found == seen;
    seen = found;
  }
#else
  ELEMENT_STORE(cell, ELEMENT_BITS(update[0]));
#endif
}
