// Scan. Needs: Reduction, Source, Result, kThreads, kTeam, and the sizes rows(a) and columns(a).
#pragma once

// From the thread `distance` lower in a group of Width threads of the warp.
template <int Width, class T>
INLINE T shuffle_up(T value, int distance) {
  using Word = decltype(+value);
  return T(__shfl_up_sync(0xFFFFFFFF, Word(value), distance, Width));
}

template <int Width, class T>
INLINE T warp_scan(T value) {
#pragma unroll
  for (int distance = 1; distance < Width; distance *= 2) {
    const T earlier = shuffle_up<Width>(value, distance);
    if (threadIdx.x % Width >= distance) value = Reduction::combine(earlier, value);
  }
  return value;
}

// Every thread of the block calls this. It returns the total of `carry` and of the values of the
// team's earlier members, and adds the values of all of them to `carry`.
template <class T>
INLINE T team_prefix(T value, T& carry) {
  constexpr int width = lesser(kTeam, 32);
  const T inclusive = warp_scan<width>(value);
  const T exclusive = shuffle_up<width>(inclusive, 1);
  T prefix = carry;
  if constexpr (kTeam <= 32) {
    carry = Reduction::combine(carry, T(__shfl_sync(0xFFFFFFFF, +inclusive, width - 1, width)));
  } else {
    constexpr int warps = kTeam / 32;
    __shared__ T totals[kThreads / 32];
    const int warp = threadIdx.x / 32;
    __syncthreads();
    if (threadIdx.x % 32 == 31) totals[warp] = inclusive;
    __syncthreads();
#pragma unroll
    for (int other = 0; other < warps; ++other) {
      if (other == warp % warps) prefix = carry;
      carry = Reduction::combine(carry, totals[warp / warps * warps + other]);
    }
  }
  return threadIdx.x % width == 0 ? prefix : Reduction::combine(prefix, exclusive);
}

// A team walks along its row, one vector for each member at a time.
INLINE void run(const Args& a) {
  wait_for_inputs();
  using T = Source::Type;
  constexpr int lanes = Source::lanes;
  const Index wanted = Index(blockIdx.x) * (kThreads / kTeam) + threadIdx.x / kTeam;
  const Index row = lesser(wanted, rows(a) - 1);
  T carry = Reduction::empty();
  for (Index start = 0; start < columns(a); start += kTeam * lanes) {
    // Members beyond the end read the last vector again, which no total that is stored takes in.
    const Index column = start + Index(threadIdx.x % kTeam) * lanes;
    T x[lanes];
    evaluate<Source>(a, x, row, lesser(column, columns(a) - lanes));
#pragma unroll
    for (int i = 1; i < lanes; ++i) x[i] = Reduction::combine(x[i - 1], x[i]);
    const T prefix = team_prefix(x[lanes - 1], carry);
#pragma unroll
    for (T& total : x) total = Reduction::combine(prefix, total);
    if (wanted == row && column < columns(a)) finish<Result>(a, x, row, column);
  }
}
