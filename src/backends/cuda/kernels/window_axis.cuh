#pragma once

// One spatial axis of a sliding window. The generated window_axis(a, i) gives these; loops over
// the axes are unrolled, so whatever is constant folds.
struct WindowAxis {
  int size;
  int stride;
  int dilation;
  Index pad;
  Index input;
  Index output;
  // The input's stride, in elements.
  Index step;
};
