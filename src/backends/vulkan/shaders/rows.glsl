// Softmax and Norm. Needs: Source, Result, kTeam, kHeld, the sizes rows() and columns(), kFastExp, and
// with kNormalizes kCentered and kEpsilon. A team holds its row in registers, kHeld vectors for each member;
// with kHeld of 0 it reads the row again for each pass.
#define kLanes Source_lanes

#define TEAM_REDUCE team_sum
#define TEAM_SHARED partial_sums
#define TEAM_VALUE float
#define TEAM_COMBINE sum_of
#define TEAM_SIZE kTeam
#define TEAM_SPACING 1
#include "team.glsl"

#if kHeld > 0
#define EACH_VECTOR(statements)                                       \
  UNROLL for (int i = 0; i < kHeld; ++i) {                            \
    const Index column = (i * kTeam + thread % kTeam) * kLanes;       \
    float x[kLanes] = held[i];                                        \
    if (column < columns()) { statements }                            \
  }
#else
#define EACH_VECTOR(statements)                                        \
  LOOP for (Index column = thread % kTeam * kLanes; column < columns(); \
            column += kTeam * kLanes) {                                \
    float x[kLanes];                                                   \
    Source_evaluate(x, row, column);                                   \
    statements                                                         \
  }
#endif
#define EACH_LANE UNROLL for (int lane = 0; lane < kLanes; ++lane)

#if kFastExp
#define EXP fast_exp
#else
#define EXP fn_exp
#endif

#if !kNormalizes
#define TEAM_REDUCE team_max
#define TEAM_SHARED partial_maxima
#define TEAM_VALUE float
#define TEAM_COMBINE max
#define TEAM_SIZE kTeam
#define TEAM_SPACING 1
#include "team.glsl"
#endif

void run() {
  const Index wanted = block * (kThreads / kTeam) + thread / kTeam;
  const Index row = min(wanted, rows() - 1);
#if kHeld > 0
  float held[kHeld][kLanes];
  Result_Loaded beside[kHeld];
  UNROLL for (int i = 0; i < kHeld; ++i) {
    const Index column = min((i * kTeam + thread % kTeam) * kLanes, columns() - kLanes);
    Source_evaluate(held[i], row, column);
    beside[i] = Result_load(row, column);
  }
#define BESIDE beside[i]
#else
#define BESIDE Result_load(row, column)
#endif

  float total = 0.0;
#if kNormalizes
  float centre = 0.0;
  if (kCentered != 0) {
    EACH_VECTOR(EACH_LANE centre += x[lane];)
    centre = fn_div(team_sum(centre), float(columns()));
  }
  EACH_VECTOR(EACH_LANE total += (x[lane] - centre) * (x[lane] - centre);)
  const float factor = 1.0 / sqrt(team_sum(total) / float(columns()) + kEpsilon);
#define WEIGHT(value) (value - centre)
#else
  float largest = -INFINITY;
  EACH_VECTOR(EACH_LANE largest = max(largest, x[lane]);)
  largest = team_max(largest);
#if kHeld > 0
  EACH_VECTOR(EACH_LANE total += held[i][lane] = EXP(x[lane] - largest);)
#define WEIGHT(value) value
#else
  EACH_VECTOR(EACH_LANE total += EXP(x[lane] - largest);)
#define WEIGHT(value) EXP(value - largest)
#endif
  const float factor = fn_div(1.0, team_sum(total));
#endif

  if (wanted != row) return;
  EACH_VECTOR(EACH_LANE x[lane] = WEIGHT(x[lane]) * factor; Result_finish(BESIDE, x, row, column);)
}
