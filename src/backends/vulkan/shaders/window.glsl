// Pool and depthwise Conv. Needs: reductions.glsl, kRank, window_axis(i), kTaps, kTile, Source
// (image, cell, channel), Result, Weight (tap, channel) if DEPTHWISE, and the sizes images() and
// channels(). A thread has kTile neighbouring results along the last spatial axis, which share each
// weight and, through the cache, most of their inputs.
#define kLanes Source_lanes

void run() {
  const WindowAxis last = window_axis(kRank - 1);
  const Index vectors = quotient(channels(), kLanes), tiles = ceil_div(last.outputs, kTile);
  Index rest = block * kThreads + thread;
  const Index channel = remainder(rest, vectors) * kLanes;
  rest = quotient(rest, vectors);
  Index spot[kRank];
  spot[kRank - 1] = remainder(rest, tiles) * kTile;
  rest = quotient(rest, tiles);
  const Index first_row = rest * last.outputs + spot[kRank - 1];
  UNROLL for (int i = kRank - 2; i >= 0; --i) {
    spot[i] = remainder(rest, window_axis(i).outputs);
    rest = quotient(rest, window_axis(i).outputs);
  }
  const Index image = rest;
  if (image >= images()) return;

  State states[kTile][kLanes];
  UNROLL for (int i = 0; i < kTile * kLanes; ++i) states[i / kLanes][i % kLanes] = empty();
  OVER_LINES for (int line = 0; line < kTaps / kLastTaps; ++line) {
    Index start = 0, line_rest = line;
    bool line_inside = true;
    UNROLL for (int i = kRank - 2; i >= 0; --i) {
      const WindowAxis axis = window_axis(i);
      const Index at =
          spot[i] * axis.stride + remainder(line_rest, axis.taps) * axis.dilation - axis.pad;
      line_inside = line_inside && UIndex(at) < UIndex(axis.cells);
      start += at * axis.jump;
      line_rest = quotient(line_rest, axis.taps);
    }
    OVER_TAPS for (int tap = 0; tap < kLastTaps; ++tap) {
#ifdef DEPTHWISE
      Value weight[kLanes];
      Weight_evaluate(weight, line * kLastTaps + tap, channel);
#endif
      UNROLL for (int i = 0; i < kTile; ++i) {
        const Index at = (spot[kRank - 1] + i) * last.stride + tap * last.dilation - last.pad;
        const bool inside = line_inside && UIndex(at) < UIndex(last.cells);
        // A tap outside reads the first cell, so that no read waits behind a branch.
        const Index cell = inside ? start + at : 0;
        Source_Type x[kLanes];
        if (kHasCells != 0) Source_evaluate(x, image, cell, channel);
        if (inside) {
          UNROLL for (int lane = 0; lane < kLanes; ++lane) {
#ifdef DEPTHWISE
            states[i][lane] += x[lane] * weight[lane];
#else
            states[i][lane] = taken(states[i][lane], Value(x[lane]), cell);
#endif
          }
        }
      }
    }
  }

  UNROLL for (int i = 0; i < kTile; ++i) {
    Result_Anchor values[kLanes];
    UNROLL for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] = Result_Anchor(outcome(states[i][lane], kTaps));
    }
    if (spot[kRank - 1] + i < last.outputs) {
      Result_finish(Result_load(first_row + i, channel), values, first_row + i, channel);
    }
  }
}
