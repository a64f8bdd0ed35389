// Reduce. Needs: reductions.glsl, Source, Result, kTeam, kAcross, and the sizes rows() and
// columns() of the result and extent() of what each element sums up.
//
// Along rows, the reduced axes are the contiguous ones, and Source is indexed (element, position).
// Across, the result's last axis is, and Source is indexed (row, position, column).
#define kTeams (kThreads / kTeam)

#define TEAM_REDUCE team_total
#define TEAM_SHARED partial_totals
#define TEAM_VALUE State
#define TEAM_COMBINE combined
#define TEAM_SIZE kTeam
#if kAcross
#define TEAM_SPACING kTeams
#define AT(position) row, position, column
#else
#define TEAM_SPACING 1
#define AT(position) unit, position
#endif
#include "team.glsl"

void run() {
  const int kInFlight = 4;
  const int kRun = kAcross != 0 ? 1 : Source_lanes;
  const int kStride = kTeam * kRun;
  const int member = kAcross != 0 ? thread / kTeams : thread % kTeam;
  const Index wanted = block * kTeams + (kAcross != 0 ? thread % kTeams : thread / kTeam);
  const Index vectors = quotient(columns(), Result_lanes);
  const Index unit = min(wanted, rows() * vectors - 1);
  const Index row = quotient(unit, vectors), column = remainder(unit, vectors) * Result_lanes;

  // A state for each lane also keeps long float sums short.
  State states[Source_lanes];
  UNROLL for (int lane = 0; lane < Source_lanes; ++lane) states[lane] = empty();
  LOOP for (Index start = member * kRun; start < extent(); start += kInFlight * kStride) {
    // The last batch repeats a read rather than make its reads one by one.
    Source_Loaded loaded[kInFlight];
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const Index at = start + i * kStride < extent() ? start + i * kStride : start;
      loaded[i] = Source_load(AT(at));
    }
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const Index at = start + i * kStride;
      if (at < extent()) {
        Source_Type x[Source_lanes];
        Source_compute(loaded[i], x, AT(at));
        UNROLL for (int lane = 0; lane < Source_lanes; ++lane) {
          states[lane] = taken(states[lane], Value(x[lane]), at + lane % kRun);
        }
      }
    }
  }
  UNROLL for (int lane = 1; lane < kRun; ++lane) states[0] = combined(states[0], states[lane]);

  Result_Anchor values[Result_lanes];
  UNROLL for (int lane = 0; lane < Result_lanes; ++lane) {
    values[lane] = Result_Anchor(outcome(team_total(states[lane]), extent()));
  }
  if (member == 0 && wanted == unit) Result_finish(Result_load(row, column), values, row, column);
}
