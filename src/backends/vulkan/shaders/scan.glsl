// Scan. Needs: reductions.glsl, Source, Result, kTeam, and the sizes rows() and columns().
shared Value totals[kThreads];

// Every thread of the workgroup calls this. It returns the total of `carry` and of the values of
// the team's earlier members, and adds the values of all of them to `carry`.
Value team_prefix(Value value, inout Value carry) {
  const int member = thread % kTeam;
  barrier();
  totals[thread] = value;
  barrier();
  MAY_UNROLL for (int gap = 1; gap < kTeam; gap *= 2) {
    if (member >= gap) value = combined(totals[thread - gap], value);
    barrier();
    totals[thread] = value;
    barrier();
  }
  Value prefix = carry;
  if (member > 0) prefix = combined(carry, totals[thread - 1]);
  carry = combined(carry, totals[thread - member + kTeam - 1]);
  return prefix;
}

// A team walks along its row, one vector for each member at a time.
void run() {
  const Index wanted = block * (kThreads / kTeam) + thread / kTeam;
  const Index row = min(wanted, rows() - 1);
  Value carry = empty();
  LOOP for (Index start = 0; start < columns(); start += kTeam * Source_lanes) {
    // Members beyond the end read the last vector again, which no total that is stored takes in.
    const Index column = start + thread % kTeam * Source_lanes;
    Source_Type x[Source_lanes];
    Source_evaluate(x, row, min(column, columns() - Source_lanes));
    Value running[Source_lanes];
    running[0] = Value(x[0]);
    UNROLL for (int i = 1; i < Source_lanes; ++i) {
      running[i] = combined(running[i - 1], Value(x[i]));
    }
    const Value prefix = team_prefix(running[Source_lanes - 1], carry);
    UNROLL for (int i = 0; i < Source_lanes; ++i) x[i] = Source_Type(combined(prefix, running[i]));
    if (wanted == row && column < columns())
      Result_finish(Result_load(row, column), x, row, column);
  }
}
