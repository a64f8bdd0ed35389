// What the attention shaders share. Query, Keys, Values and Bias are indexed (head, position,
// element), with the batch counted into the head. Needs: those, Result, kDepth, kWidth, scale(),
// kZeroMaskedRows, kKeepsNan, and the sizes heads() in a batch, group(), queries() and keys().

// While every score so far is -inf there is nothing to subtract.
float reference(float largest) { return largest == -INFINITY ? 0.0 : largest; }

void finish_query(float sums[Result_lanes], float total, Index head, Index query, Index column) {
  const bool blank = kZeroMaskedRows != 0 && (total == 0.0 || (kKeepsNan == 0 && isnan(total)));
  const float factor = total == 0.0 ? NAN : 1.0 / total;
  UNROLL for (int lane = 0; lane < Result_lanes; ++lane)
    sums[lane] = blank ? 0.0 : sums[lane] * factor;
  const Index row =
      (quotient(head, heads()) * queries() + query) * heads() + remainder(head, heads());
  Result_finish(Result_load(row, column), sums, row, column);
}
