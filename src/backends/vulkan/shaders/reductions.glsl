// A reduction has a State, which starts as empty(), takes elements with taken() and merges with
// combined(). Needs: Value, identity(), and either reduced(a, b) or, for a search, BEATS.
#ifdef BEATS

struct State {
  Value value;
  Index position;
};
const Index kNowhere = Index(~UIndex(0) >> 1);

State empty() { return State(identity(), kNowhere); }
bool beats(Value a, Value b) { return a BEATS b || (fn_is_nan(a) && !fn_is_nan(b)); }
State combined(State a, State b) {
  const bool keep =
      beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position);
  return State(keep ? a.value : b.value, keep ? a.position : b.position);
}
State taken(State state, Value x, Index position) { return combined(state, State(x, position)); }
State shuffled(State state, int mask) {
  return State(shuffled(state.value, mask), shuffled(state.position, mask));
}
i64 outcome(State state, Index count) {
  return long_of(state.position == kNowhere ? 0 : state.position);
}

#else

#define State Value
State empty() { return identity(); }
State combined(State a, State b) { return reduced(a, b); }
State taken(State state, Value x, Index position) { return reduced(state, x); }
#ifdef AVERAGES
Value outcome(State state, Index count) { return fn_div(state, Value(count)); }
#else
Value outcome(State state, Index count) { return state; }
#endif

#endif
