// What the attention shaders share. Query, Keys, Values and Bias are indexed (head, position,
// element), with the batch counted into the head. Needs: those, Result, kDepth, kWidth, kScale,
// kZeroMaskedRows, kKeepsNan, kSkipsMasked, kCaps, kCap, kMasksReplace, kHidingBias, and the sizes
// heads() in a batch, group(), queries() and keys(). With HAS_SPANS, also Spans, indexed (head,
// query, field). With HAS_PAGES, also Pages and pool_rows(). With HAS_SINKS, also Sinks, indexed
// as Bias is.

// The position in Keys and Values.
Index row_of_key(Index key_head, Index key) {
#ifdef HAS_PAGES
  int row[1];
  Pages_evaluate(row, key_head, key);
  return clamp(row[0], 0, pool_rows() - 1);
#else
  return key;
#endif
}

// The keys that have any weight. If it is plain, the bias says no more than that.
struct Span {
  Index begin;
  Index end;
  bool is_plain;
};

float plain_bias(Span span, Index key) {
  return key >= span.begin && key < span.end ? 0.0 : -INFINITY;
}

#ifdef HAS_SPANS
shared Index joint_begin, joint_end;

Span span_of(Index head, Index query) {
  int fields[3][1];
  UNROLL for (int i = 0; i < 3; ++i) Spans_evaluate(fields[i], head, query, i);
  // Clamped, because tuning runs shaders on whatever the memory holds.
  return Span(clamp(fields[0][0], 0, keys()), clamp(fields[1][0], 0, keys()), fields[2][0] != 0);
}

// The keys of all the workgroup's queries. Every thread calls it, and one for each query speaks.
Span joint_span(Span own, bool speaks) {
  if (thread == 0) {
    joint_begin = own.begin;
    joint_end = own.end;
  }
  barrier();
  if (speaks) {
    atomicMin(joint_begin, own.begin);
    atomicMax(joint_end, own.end);
  }
  barrier();
  return Span(joint_begin, joint_end, false);
}

// Under a causal mask the last queries have the most keys, so they go first.
Index query_block(Index count) { return count - 1 - remainder(block, count); }
#else
Span span_of(Index head, Index query) { return Span(0, keys(), false); }
Span joint_span(Span own, bool speaks) { return own; }
Index query_block(Index count) { return remainder(block, count); }
#endif

float biased(float dot_product, float bias) {
  float score = dot_product * kScale;
#if kCaps
  score = fn_tanh(score / kCap) * kCap;
#endif
  const bool replaces =
      kMasksReplace != 0 ? bias <= kHidingBias : kSkipsMasked != 0 && bias == -INFINITY;
  return replaces ? bias : score + bias;
}

// While every score so far is -inf there is nothing to subtract.
float reference(float largest) { return largest == -INFINITY ? 0.0 : largest; }

void finish_query(float sums[Result_lanes], float largest, float total, Index head, Index query,
                  Index column) {
  const bool blank = kZeroMaskedRows != 0 && (total == 0.0 || (kKeepsNan == 0 && isnan(total)));
#ifdef HAS_SINKS
  float sink[1];
  Sinks_evaluate(sink, head, query, 0);
  total += exp(sink[0] - reference(largest));
#endif
  const float factor = total == 0.0 ? NAN : 1.0 / total;
  UNROLL for (int lane = 0; lane < Result_lanes; ++lane)
    sums[lane] = blank ? 0.0 : sums[lane] * factor;
  const Index row =
      (quotient(head, heads()) * queries() + query) * heads() + remainder(head, heads());
  Result_finish(Result_load(row, column), sums, row, column);
}
