// One spatial axis of a sliding window, as WindowAxis in graph/ops.h.
struct WindowAxis {
  Index taps, stride, dilation, pad;
  // How many cells the input and the result have, and how far apart the input's are.
  Index cells, outputs, jump;
};
