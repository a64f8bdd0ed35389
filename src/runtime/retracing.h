#pragma once

#include "graph/guards.h"

namespace roost {

/// Tracing finds which symbols are equal. Tracing again from merged symbols gives equal dims one
/// spelling, which is what lets views fold and patterns match.
template <class Trace>
void trace_until_merged(const Guards& guards, const Trace& trace) {
  // A derived symbol whose formula is spelled anew in each trace could be merged for ever.
  constexpr int kMostTraces = 16;
  for (int merges = -1, traces = 0; merges != guards.merge_count() && traces < kMostTraces;
       ++traces) {
    merges = guards.merge_count();
    trace();
  }
}

}  // namespace roost
