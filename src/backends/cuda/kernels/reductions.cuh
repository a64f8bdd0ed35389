// Each reduction has a State, which starts as empty(), takes elements with add() and merges with
// combine().
#pragma once

#include "functions.cuh"

template <class T, class Self>
struct PlainReduction {
  using State = T;
  INLINE static T add(T state, T x, Index /*position*/) { return Self::combine(state, x); }
  INLINE static T result(T state, Index /*count*/) { return state; }
};

template <class T>
struct Reduce_sum : PlainReduction<T, Reduce_sum<T>> {
  INLINE static T empty() { return 0; }
  INLINE static T combine(T a, T b) { return fn::add(a, b); }
};

template <class T>
struct Reduce_mean : Reduce_sum<T> {
  INLINE static T result(T state, Index count) { return fn::div(state, T(count)); }
};

template <class T>
struct Reduce_product : PlainReduction<T, Reduce_product<T>> {
  INLINE static T empty() { return 1; }
  INLINE static T combine(T a, T b) { return fn::mul(a, b); }
};

template <class T>
struct Reduce_max : PlainReduction<T, Reduce_max<T>> {
  INLINE static T empty() { return fn::lowest<T>(); }
  INLINE static T combine(T a, T b) { return fn::max(a, b); }
};

template <class T>
struct Reduce_min : PlainReduction<T, Reduce_min<T>> {
  INLINE static T empty() { return fn::highest<T>(); }
  INLINE static T combine(T a, T b) { return fn::min(a, b); }
};

template <class T, bool Largest>
struct Search {
  struct State {
    T value;
    Index position;
  };
  INLINE static State empty() {
    return {Largest ? fn::lowest<T>() : fn::highest<T>(), fn::highest<Index>()};
  }
  INLINE static bool beats(T a, T b) { return (Largest ? a > b : a < b) || (a != a && b == b); }
  INLINE static State combine(State a, State b) {
    const bool keep =
        beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position);
    return keep ? a : b;
  }
  INLINE static State add(State state, T x, Index position) {
    return combine(state, {x, position});
  }
  INLINE static i64 result(State state, Index /*count*/) {
    return state.position == fn::highest<Index>() ? 0 : state.position;
  }
};
template <class T>
using Reduce_argmax = Search<T, true>;
template <class T>
using Reduce_argmin = Search<T, false>;
