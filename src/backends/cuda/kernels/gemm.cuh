// What the three GEMM kernels share. MatMul and Conv are one problem: for each batch,
// result[row, column] = sum over k of A[row, k] * B[column, k]. For Conv a batch is a group, a
// row is an output cell, and k runs over the taps and then the channels.
// Needs: Element, Sum, Result, kRank, kGrouped, kBandRows, window_axis(a, i), the sizes batches(a),
// rows(a), columns(a), channels(a) and depth(a), and left(a), left_offset(a, batch, image) and
// channel_step(a) for A.
#pragma once

// A place in A, or a step from one: an offset, and the same along each spatial axis.
struct Reach {
  Index offset;
  Index cell[greater(kRank, 1)];
};

INLINE Reach reach_of_row(const Args& a, Index batch, UIndex row) {
  Reach reach = {};
#pragma unroll
  for (int i = kRank - 1; i >= 0; --i) {
    const WindowAxis axis = window_axis(a, i);
    reach.cell[i] = Index(row % UIndex(axis.output)) * axis.stride - axis.pad;
    reach.offset += reach.cell[i] * axis.step;
    row /= UIndex(axis.output);
  }
  reach.offset += left_offset(a, batch, row);
  return reach;
}

INLINE Reach reach_of_depth(const Args& a, UIndex k) {
  const UIndex width = greater(channels(a), Index(1));
  Reach reach = {Index(kRank == 0 ? k : k % width) * channel_step(a)};
  UIndex tap = k / width;
#pragma unroll
  for (int i = kRank - 1; i >= 0; --i) {
    const WindowAxis axis = window_axis(a, i);
    reach.cell[i] = Index(tap % UIndex(axis.size)) * axis.dilation;
    reach.offset += reach.cell[i] * axis.step;
    tap /= UIndex(axis.size);
  }
  return reach;
}

INLINE bool is_inside(const Args& a, const Reach& row, const Reach& depth) {
  bool inside = true;
#pragma unroll
  for (int i = 0; i < kRank; ++i) {
    inside &= UIndex(row.cell[i] + depth.cell[i]) < UIndex(window_axis(a, i).input);
  }
  return inside;
}

struct Tile {
  Index batch;
  Index row;
  Index column;
};

// Neighbouring tiles share their rows of A, and find B in the cache. If B is too large for that,
// they go down a band of kBandRows first, so that it is read from memory once for each band.
template <int Rows, int Columns>
INLINE Tile tile_at(const Args& a, UIndex index) {
  constexpr UIndex kBand = greater(kBandRows / Rows, 1);
  const UIndex across = ceil_div(columns(a), Columns);
  const UIndex down = ceil_div(rows(a), Rows);
  const UIndex first = index / (across * kBand) * kBand;
  const UIndex height = kBand == 1 ? 1 : lesser<UIndex>(kBand, batches(a) * down - first);
  const UIndex in_band = index % (across * kBand);
  const UIndex line = first + in_band % height;
  const bool single = batches(a) == 1;
  return {Index(single ? 0 : line / down), Index(single ? line : line % down) * Rows,
          Index(in_band / height) * Columns};
}

// Width sums of one row, in vectors of Result::anchors. `place(i)` is how far element i lies
// from the first. Loading apart from storing hides the reads behind other work.
template <int Width>
struct Outlet {
  static constexpr int kVectors = Width / Result::anchors;
  Result::Loaded loaded[kVectors];

  INLINE static Tile in_result(const Args& a, const Tile& at, int shift) {
    const Index row = lesser(at.row, rows(a) - 1);
    const Index column = lesser(at.column + shift, columns(a) - Result::anchors);
    return kGrouped ? Tile{0, row, at.batch * columns(a) + column}
                    : Tile{0, at.batch * rows(a) + row, column};
  }

  template <class Place>
  INLINE void load(const Args& a, const Tile& at, Place place) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const Tile cell = in_result(a, at, place(i * Result::anchors));
      loaded[i] = Result::load(a, cell.row, cell.column);
    }
  }

  template <class Sum, class Place>
  INLINE void store(const Args& a, const Tile& at, const Sum* sums, Place place) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int shift = place(i * Result::anchors);
      const Tile cell = in_result(a, at, shift);
      Result::Type values[Result::lanes];
      Result::compute(a, loaded[i], sums + i * Result::anchors, values, cell.row, cell.column);
      if (at.row < rows(a) && at.column + shift < columns(a)) {
        Result::store(a, values, cell.row, cell.column);
      }
    }
  }
};
