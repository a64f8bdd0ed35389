// Scatter. Needs: Element, Word, Updates, Positions, base(a), and the sizes count(a) of the updates
// and cells(a) of the base. With kReduces, also Reduction and kAdds.
#pragma once

INLINE void run(const Args& a) {
  wait_for_inputs();
  const Index at = Index(blockIdx.x) * kThreads + threadIdx.x;
  if (at >= count(a)) return;
  Updates::Type update;
  i64 position;
  evaluate<Updates>(a, &update, at);
  evaluate<Positions>(a, &position, at);
  // While steps are timed they run out of order, and may read stale positions.
  Element* const cell = base(a) + fn::clamp_index(position, cells(a));
#if kAdds
  using Addend = decltype(fn::wrapping(update));
  atomicAdd(reinterpret_cast<Addend*>(cell), Addend(update));
#elif kReduces
  // An update that changes nothing writes nothing, which spares a max or a min most contention.
  Word* const word = reinterpret_cast<Word*>(cell);
  for (Word seen = *static_cast<volatile Word*>(word);;) {
    const Word combined = bit_cast<Word>(Reduction::combine(bit_cast<Element>(seen), update));
    if (combined == seen) return;
    const Word found = atomicCAS(word, seen, combined);
    if (found == seen) return;
    seen = found;
  }
#else
  *cell = narrow<Element>(update);
#endif
}
