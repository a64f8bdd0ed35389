// For a result [..., across, width] whose input is contiguous along `across`. Neighbouring threads
// cover a patch of both axes, so that their reads and their writes each fill whole sectors.
// Needs: kTogether, and the sizes across() and, in vectors, width().
Index place(Index vector) {
  const Index patches = quotient(width(), kTogether);
  const Index line = quotient(vector, kTogether);
  const Index strip = quotient(line, across());
  const Index row = quotient(strip, patches) * across() + remainder(line, across());
  return row * width() + remainder(strip, patches) * kTogether + remainder(vector, kTogether);
}
