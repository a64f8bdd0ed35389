// Pool and depthwise Conv, with the tiles and the needs that cuda/kernels/window.cuh describes.
#define kLanes Source_lanes
const int kSpan = (kTile - 1) * kFirstStride + (kFirstSize - 1) * kFirstDilation + 1;

#if kUnrolled
#define OVER_ROWS UNROLL
#else
#define OVER_ROWS LOOP
#endif
#if kRolledColumns
#define OVER_COLUMNS LOOP
#else
#define OVER_COLUMNS UNROLL
#endif

Index take(inout Index rest, Index count) {
  const Index index = remainder(rest, count);
  rest = quotient(rest, count);
  return index;
}

void run() {
  const WindowAxis first = window_axis(0);
  Index image = block * kThreads + thread;
  const Index channel = take(image, quotient(channels(), kLanes)) * kLanes;
  Index spot[kRank];
  UNROLL for (int i = kRank - 1; i > 0; --i) spot[i] = take(image, window_axis(i).outputs);
  spot[0] = take(image, ceil_div(first.outputs, kTile)) * kTile;
  if (image >= images()) return;

  State states[kTile][kLanes];
  UNROLL for (int i = 0; i < kTile * kLanes; ++i) states[i / kLanes][i % kLanes] = empty();
  OVER_COLUMNS for (int other = 0; other < kOtherTaps; ++other) {
    // Reads are clamped and not skipped, so that none waits behind a branch.
    Index cell[kRank];
    Index position = 0, cells = 1, taps = other;
    bool inside = true;
    UNROLL for (int i = kRank - 1; i > 0; --i) {
      const WindowAxis axis = window_axis(i);
      const Index wanted = spot[i] * axis.stride + take(taps, axis.taps) * axis.dilation - axis.pad;
      cell[i] = clamp(wanted, 0, axis.cells - 1);
      inside = inside && cell[i] == wanted;
      position += cell[i] * cells;
      cells *= axis.cells;
    }
    OVER_ROWS for (int row = 0; row < kSpan; row += kTile == 1 ? kFirstDilation : 1) {
      const Index wanted = spot[0] * kFirstStride + row - first.pad;
      cell[0] = clamp(wanted, 0, first.cells - 1);
      const bool valid = inside && cell[0] == wanted;
      Source_Type x[kLanes];
      Source_evaluate(x, image, CELL, channel);
      UNROLL for (int t = 0; t < kTile; ++t) {
        const int reach = row - t * kFirstStride, tap = reach / kFirstDilation;
        if (reach < 0 || tap * kFirstDilation != reach || tap >= kFirstSize) continue;
#if kDepthwise
        Value weight[kLanes];
        Weight_evaluate(weight, tap * kOtherTaps + other, channel);
#endif
        if (!valid) continue;
        UNROLL for (int lane = 0; lane < kLanes; ++lane) {
#if kDepthwise
          states[t][lane] += x[lane] * weight[lane];
#else
          states[t][lane] = taken(states[t][lane], Value(x[lane]), position + cell[0] * cells);
#endif
        }
      }
    }
  }

  UNROLL for (int t = 0; t < kTile; ++t) {
    Index row = image * first.outputs + spot[0] + t;
    UNROLL for (int i = 1; i < kRank; ++i) row = row * window_axis(i).outputs + spot[i];
    Result_Anchor values[kLanes];
    UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] = Result_Anchor(outcome(states[t][lane], 0));
    }
    if (spot[0] + t < first.outputs) Result_finish(Result_load(row, channel), values, row, channel);
  }
}
