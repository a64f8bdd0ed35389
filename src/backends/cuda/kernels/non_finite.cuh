// Pieces turn an infinity into NaN, and may overflow where the whole would not. Conv::Filler
// carries it to sums that it is no term of. So a sum that came out not finite is computed again by
// plain multiply-adds, which costs next to nothing while all are finite. Needs, beyond
// fragments.cuh: kDiagonalChannels, kDiagonalFilters, kLineUsed, kLastTapUsed and kLastTapPeriod,
// which may be 0; and codes.cuh, or right(a) and right_line(a, batch, n).
#pragma once

#include "fragments.cuh"

// `line` is the tensor cores' line of B.
INLINE bool is_term(const Args& a, Index line, Index k) {
  if (kLineUsed > 0 && k % channels(a) >= kLineUsed) return false;
  if (kLastTapPeriod > 0 && k >= depth(a) - channels(a)) {
    return k % greater(kLastTapPeriod, 1) < kLastTapUsed;
  }
  if (kDiagonalChannels == 0) return true;
  const Index column = kInterleaved ? interleaved_column(line) : line;
  return k % channels(a) / greater(kDiagonalChannels, 1) == column / greater(kDiagonalFilters, 1);
}

// Over k in [begin, end), which are multiples of 4.
INLINE float plain_sum(const Args& a, const Tile& at, Index begin, Index end) {
  const Reach row = reach_of_row(a, at.batch, lesser(at.row, rows(a) - 1));
  float sum = 0;
#pragma unroll 1
  for (Index k = begin; k < end && sum == sum; k += 4) {
    const Reach reach = reach_of_depth(a, k);
    if (!is_inside(a, row, reach)) continue;
    const auto x = load_pack<4>(left(a) + (row.offset + reach.offset));
#if kHasCodes
    const Index column = column_of_line(a, at.column);
    const auto y = bit_cast<Pack<float, 4>>(
        dequantize(codes_at(a, column, k), scaling_of(a, block_at(a, column, k))));
#else
    const auto y = load_pack<4>(right(a) + right_line(a, at.batch, at.column) + k);
#endif
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (is_term(a, at.column, k + i)) sum = fmaf(widen(x[i]), widen(y[i]), sum);
    }
  }
  return sum;
}

// The warp's sums are one block of 16 rows after another, from `corner`.
template <int Blocks, int BlockStride, int Columns>
INLINE void mend_non_finite(const Args& a, Accumulators<Blocks, BlockStride, Columns>& all,
                            const Tile& corner, Index begin, Index end) {
  constexpr int kEach = Columns / 2;
  float probe = 0;
#pragma unroll
  for (int i = 0; i < Blocks * kEach; ++i) probe = fmaf(all.sums[i / kEach][i % kEach], 0, probe);
  if (probe != 0) {
#pragma unroll 1
    for (int at = 0; at < Blocks * kEach; ++at) {
      // Registers cannot be indexed.
      float found = 0;
#pragma unroll
      for (int i = 0; i < Blocks * kEach; ++i) {
        if (i == at) found = all.sums[i / kEach][i % kEach];
      }
      if (found * 0 == 0) continue;
      const int lane = threadIdx.x % 32;
      const Tile cell = {corner.batch,
                         corner.row + at / kEach * BlockStride + at / 2 % 2 * 8 + lane / 4,
                         corner.column + at % kEach / 4 * 8 + lane % 4 * 2 + at % 2};
      const float sum = plain_sum(a, cell, begin, end);
#pragma unroll
      for (int i = 0; i < Blocks * kEach; ++i) {
        if (i == at) all.sums[i / kEach][i % kEach] = sum;
      }
    }
  }
  __syncwarp();
}
