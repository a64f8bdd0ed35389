// Pooling and depthwise convolution. A thread computes one vector of channels for kTile outputs
// along the first spatial axis, so that they share their reads and neighbouring threads still
// read neighbouring memory. Needs: Source (image, CELL, channel), Result, Reduction, with
// kDepthwise Weight, kRank, kTile, kFirstSize, kFirstStride, kFirstDilation, kOtherTaps, kUnrolled,
// kRolledColumns, window_axis(a, i), images(a), channels(a). CELL lists the elements of `cell`.
#pragma once

template <class Reduction>
struct Pooling : Reduction {
  using State = typename Reduction::State;
  INLINE static void add(const Args& /*a*/, State* states, const Source::Type* x, bool valid,
                         int /*tap*/, Index position, Index /*channel*/) {
    if (!valid) return;
#pragma unroll
    for (int i = 0; i < Source::lanes; ++i) states[i] = Reduction::add(states[i], x[i], position);
  }
};

// Weight is indexed (tap, channel).
template <class Weight>
struct Depthwise : Reduce_sum<Source::Type> {
  INLINE static void add(const Args& a, State* sums, const State* x, bool valid, int tap,
                         Index /*position*/, Index channel) {
    State weights[Source::lanes];
    evaluate<Weight>(a, weights, Index(tap), channel);
    if (!valid) return;
#pragma unroll
    for (int i = 0; i < Source::lanes; ++i) sums[i] += x[i] * weights[i];
  }
};

template <class Op>
INLINE void slide(const Args& a) {
  constexpr int lanes = Source::lanes;
  UIndex rest = UIndex(blockIdx.x) * kThreads + threadIdx.x;
  const auto take = [&](UIndex count) {
    const UIndex index = rest % count;
    rest /= count;
    return Index(index);
  };
  const Index channel = take(channels(a) / lanes) * lanes;
  Index output[kRank];
#pragma unroll
  for (int i = kRank - 1; i > 0; --i) output[i] = take(window_axis(a, i).output);
  const WindowAxis first = window_axis(a, 0);
  output[0] = take(ceil_div(first.output, kTile)) * kTile;
  const Index image = rest;
  if (image >= images(a)) return;

  typename Op::State states[kTile][lanes];
#pragma unroll
  for (int i = 0; i < kTile * lanes; ++i) states[i / lanes][i % lanes] = Op::empty();

  constexpr int kSpan = (kTile - 1) * kFirstStride + (kFirstSize - 1) * kFirstDilation + 1;
  // Unless it is unrolled, a tile is one output, and only the rows of its taps are read.
  constexpr int kRowsTogether = kUnrolled ? kSpan : 1;
#pragma unroll(kRolledColumns ? 1 : kOtherTaps)
  for (int other = 0; other < kOtherTaps; ++other) {
    // Reads are clamped and not skipped, so that they can all be in flight together.
    Index cell[kRank];
    bool inside = true;
    Index position = 0;
    Index cells = 1;
    int taps = other;
#pragma unroll
    for (int i = kRank - 1; i > 0; --i) {
      const WindowAxis axis = window_axis(a, i);
      const Index wanted = output[i] * axis.stride + taps % axis.size * axis.dilation - axis.pad;
      taps /= axis.size;
      cell[i] = lesser(greater(wanted, Index(0)), axis.input - 1);
      inside &= cell[i] == wanted;
      position += cell[i] * cells;
      cells *= axis.input;
    }
    const Index top = output[0] * kFirstStride - first.pad;
    const auto move_to = [&](int row) {
      cell[0] = lesser(greater(top + row, Index(0)), first.input - 1);
      return inside && cell[0] == top + row;
    };
#pragma unroll 1
    for (int base = 0; base < kSpan; base += kUnrolled ? kSpan : kFirstDilation) {
      Source::Loaded loaded[kRowsTogether];
#pragma unroll
      for (int i = 0; i < kRowsTogether; ++i) {
        move_to(base + i);
        loaded[i] = Source::load(a, image, CELL, channel);
      }
#pragma unroll
      for (int i = 0; i < kRowsTogether; ++i) {
        const bool valid = move_to(base + i);
        Source::Type x[lanes];
        Source::compute(a, loaded[i], kNoAnchor, x, image, CELL, channel);
#pragma unroll
        for (int t = 0; t < kTile; ++t) {
          const int reach = base + i - t * kFirstStride;
          if (reach < 0 || reach % kFirstDilation != 0 || reach / kFirstDilation >= kFirstSize) {
            continue;
          }
          Op::add(a, states[t], x, valid, reach / kFirstDilation * kOtherTaps + other,
                  position + cell[0] * cells, channel);
        }
      }
    }
  }

#pragma unroll
  for (int t = 0; t < kTile; ++t) {
    if (output[0] + t >= first.output) break;
    Index row = image * first.output + output[0] + t;
#pragma unroll
    for (int i = 1; i < kRank; ++i) row = row * window_axis(a, i).output + output[i];
    decltype(Op::result(states[t][0], 0)) values[lanes];
#pragma unroll
    for (int i = 0; i < lanes; ++i) values[i] = Op::result(states[t][i], 0);
    finish<Result>(a, values, row, channel);
  }
}

INLINE void run(const Args& a) {
  wait_for_inputs();
#if kDepthwise
  slide<Depthwise<Weight>>(a);
#else
  slide<Pooling<Reduction>>(a);
#endif
}
