// Reduce. Needs: Reduction, Source, Result, kAcross, kTeam, kBlocksPerTeam, and the sizes
// rows(a), columns(a) of the result and extent(a) of what each element sums up.
#pragma once

#include "team.cuh"

// The reduced axes are the contiguous ones. Source is indexed (element, position).
template <class E>
INLINE void reduce_along(const Args& a) {
  const Index count = rows(a) * columns(a);
  const Index wanted =
      Index(blockIdx.x / kBlocksPerTeam) * (kThreads / kTeam) + threadIdx.x / kTeam;
  const Index element = lesser(wanted, count - 1);
  const int member = blockIdx.x % kBlocksPerTeam * kTeam + threadIdx.x % kTeam;
  // A state for each lane keeps long float sums short.
  Reduction::State states[E::lanes];
#pragma unroll
  for (auto& state : states) state = Reduction::empty();
  walk<E, kTeam * kBlocksPerTeam * E::lanes>(
      member * E::lanes, extent(a), [&](Index at) { return E::load(a, element, at); },
      [&](const typename E::Loaded& loaded, Index at) {
        typename E::Type x[E::lanes];
        E::compute(a, loaded, kNoAnchor, x, element, at);
#pragma unroll
        for (int i = 0; i < E::lanes; ++i) states[i] = Reduction::add(states[i], x[i], at + i);
      });
#pragma unroll
  for (int i = 1; i < E::lanes; ++i) states[0] = Reduction::combine(states[0], states[i]);
  const auto total = row_reduce<kTeam, kBlocksPerTeam, 0>(
      states[0], [](auto x, auto y) { return Reduction::combine(x, y); });
  if (member != 0 || wanted >= count) return;
  const auto value = Reduction::result(total, extent(a));
  finish<Result>(a, &value, element / columns(a), element % columns(a));
}

// The result's last axis is the contiguous one. Source is indexed (row, position, column).
template <class E>
INLINE void reduce_across(const Args& a) {
  constexpr int width = kThreads / kTeam;
  const Index vectors = columns(a) / E::lanes;
  const Index wanted = Index(blockIdx.x) * width + threadIdx.x % width;
  const Index vector = lesser(wanted, rows(a) * vectors - 1);
  const Index row = vector / vectors;
  const Index column = vector % vectors * E::lanes;
  const int member = threadIdx.x / width;
  struct States {
    Reduction::State lane[E::lanes];
  } states;
#pragma unroll
  for (auto& state : states.lane) state = Reduction::empty();
  walk<E, kTeam>(
      member, extent(a), [&](Index at) { return E::load(a, row, at, column); },
      [&](const typename E::Loaded& loaded, Index at) {
        typename E::Type x[E::lanes];
        E::compute(a, loaded, kNoAnchor, x, row, at, column);
#pragma unroll
        for (int i = 0; i < E::lanes; ++i)
          states.lane[i] = Reduction::add(states.lane[i], x[i], at);
      });
  states = team_reduce<kTeam, width>(states, [](States x, const States& y) {
#pragma unroll
    for (int i = 0; i < E::lanes; ++i) x.lane[i] = Reduction::combine(x.lane[i], y.lane[i]);
    return x;
  });
  if (member != 0 || wanted != vector) return;
  decltype(Reduction::result(states.lane[0], 0)) values[E::lanes];
#pragma unroll
  for (int i = 0; i < E::lanes; ++i) values[i] = Reduction::result(states.lane[i], extent(a));
  finish<Result>(a, values, row, column);
}

INLINE void run(const Args& a) {
  wait_for_inputs();
#if kAcross
  reduce_across<Source>(a);
#else
  reduce_along<Source>(a);
#endif
}
