// A few rows times a matrix whose lines are its columns, which is bound by reading that matrix.
// A team of kTeam threads splits the depth of kLines lines, and each member keeps its part of the
// rows in registers. Needs: kDepth, kRows, kRun (the weights in one read), Left (row, k), Result,
// Weight (line, k) or codes.glsl, and the sizes rows() and columns(). With kNormalizes: Source,
// kCentered and kEpsilon.
#define kTeams (kThreads / kTeam)
#define kSteps ((kDepth + kTeam * kRun - 1) / (kTeam * kRun))
#define kShuffled min(kTeam, kSubgroup)
#define kValues (kRows * kLines)

Index first_line, first_row;
shared float partial[kThreads / kShuffled][kValues];

Index own_line(int i) { return min(first_line + i, columns() - 1); }
Index own_row(int i) { return min(first_row + i, rows() - 1); }
Index own_k(int turn) { return (turn * kTeam + thread % kTeam) * kRun; }

#ifdef kBits
#define Fetched Codes
Fetched fetch(Index line, Index k) { return fetch_codes(line, k); }

void accumulate(inout float sums[kRows], Fetched fetched, float x[kRows][kRun], Index line,
                Index k) {
  float dots[kRows];
  UNROLL for (int row = 0; row < kRows; ++row) dots[row] = 0.0;
  UNROLL for (int i = 0; i < kRun; ++i) {
    const float weight = steps_of(fetched, i);
    UNROLL for (int row = 0; row < kRows; ++row) dots[row] += weight * x[row][i];
  }
  UNROLL for (int row = 0; row < kRows; ++row) sums[row] += dots[row] * scale_of(fetched);
}
#else
#define Fetched Weight_Loaded
Fetched fetch(Index line, Index k) { return Weight_load(line, k); }

void accumulate(inout float sums[kRows], Fetched fetched, float x[kRows][kRun], Index line,
                Index k) {
  float weights[kRun];
  Weight_compute(fetched, weights, line, k);
  UNROLL for (int i = 0; i < kRun; ++i) {
    UNROLL for (int row = 0; row < kRows; ++row) sums[row] += weights[i] * x[row][i];
  }
}
#endif

#if kNormalizes
#define TEAM_REDUCE block_sum
#define TEAM_SHARED partial_sums
#define TEAM_VALUE float
#define TEAM_COMBINE sum_of
#define TEAM_SIZE kThreads
#define TEAM_SPACING 1
#include "team.glsl"

float centres[kRows], factors[kRows];

float mean_of(Index row, float centre, bool squared) {
  float total = 0.0;
  MAY_UNROLL for (Index k = thread * 8; k < kDepth; k += kThreads * 8) {
    float x[8];
    Source_evaluate(x, row, k);
    UNROLL for (int i = 0; i < 8; ++i) total += (x[i] - centre) * (squared ? x[i] - centre : 1.0);
  }
  return block_sum(total) / kDepth;
}

void measure_rows() {
  UNROLL for (int row = 0; row < kRows; ++row) {
    centres[row] = kCentered != 0 ? mean_of(own_row(row), 0.0, false) : 0.0;
    factors[row] = inversesqrt(mean_of(own_row(row), centres[row], true) + kEpsilon);
  }
}

void read_left(out float x[8], int row, Index k) {
  float normal[8];
  Source_evaluate(normal, own_row(row), k);
  UNROLL for (int i = 0; i < 8; ++i) normal[i] = (normal[i] - centres[row]) * factors[row];
  Left_compute(Left_load(own_row(row), k), normal, x, own_row(row), k);
}
#else
void measure_rows() {}
void read_left(out float x[8], int row, Index k) { Left_evaluate(x, own_row(row), k); }
#endif

void run() {
  // Workgroups that read the same weights are neighbours.
  const Index row_blocks = ceil_div(rows(), kRows);
  const Index block_line = quotient(block, row_blocks) * (kTeams * kLines);
  first_row = remainder(block, row_blocks) * kRows;
  first_line = block_line + thread / kTeam * kLines;
  Fetched ahead[kLines];
  UNROLL for (int i = 0; i < kLines; ++i)
    ahead[i] = fetch(own_line(i), min(own_k(0), kDepth - kRun));

  // Each of the first threads finishes one result.
  const int result = min(thread, kTeams * kValues - 1);
  const Index row = first_row + result % kRows;
  const Index column = block_line + result / kRows;
  const Result_Loaded beside = Result_load(min(row, rows() - 1), min(column, columns() - Result_anchors));
  measure_rows();
#ifdef kBits
  prepare_codes();
#endif

  float sums[kLines][kRows];
  UNROLL for (int i = 0; i < kValues; ++i) sums[i / kRows][i % kRows] = 0.0;
  OVER_STEPS for (int turn = 0; turn < kSteps; ++turn) {
    const Fetched held[kLines] = ahead;
    if (own_k(turn + 1) < kDepth) {
      UNROLL for (int i = 0; i < kLines; ++i) ahead[i] = fetch(own_line(i), own_k(turn + 1));
    }
    const Index k = own_k(turn);
    if (k < kDepth) {
      float x[kRows][kRun];
      UNROLL for (int i = 0; i < kRows * kRun; i += 8) {
        float eight[8];
        read_left(eight, i / kRun, k + i % kRun);
        UNROLL for (int lane = 0; lane < 8; ++lane) x[i / kRun][i % kRun + lane] = eight[lane];
      }
      UNROLL for (int i = 0; i < kLines; ++i) accumulate(sums[i], held[i], x, own_line(i), k);
    }
  }

  UNROLL for (int i = 0; i < kValues; ++i) {
    float sum = sums[i / kRows][i % kRows];
    UNROLL for (int mask = 1; mask < kShuffled; mask *= 2) sum += shuffled(sum, mask);
    if (thread % kShuffled == 0) partial[thread / kShuffled][i] = sum;
  }
  barrier();
  if (thread != result || row >= rows() || column >= columns()) return;
  if (column % Result_anchors != 0) return;
  float totals[Result_anchors];
  UNROLL for (int line = 0; line < Result_anchors; ++line) {
    const int own = result + line * kRows;
    totals[line] = 0.0;
    MAY_UNROLL for (int i = 0; i < kTeam / kShuffled; ++i)
      totals[line] += partial[own / kValues * (kTeam / kShuffled) + i][own % kValues];
  }
  Result_finish(beside, totals, row, column);
}
