// What the shaders for MatMul and Conv share: batches of A [rows, depth] times B [columns, depth].
// A row of a Conv is one window, and its depth is the taps times the channels.
// Needs: kRank, window_axis(i), kGrouped, kTileRows, kTileColumns, left_offset(batch, image),
// Result, and the sizes rows(), columns(), depth(), channels() and channel_step().

struct Tile {
  Index batch, row, column;
};

Tile tile_of_block() {
  const Index across = ceil_div(columns(), kTileColumns), down = ceil_div(rows(), kTileRows);
  const Index strip = quotient(block, across);
  return Tile(quotient(strip, down), remainder(strip, down) * kTileRows,
              remainder(block, across) * kTileColumns);
}

// What stays the same along a row of A: where its image starts, and its window's first cell.
struct Row {
  Index start;
  Index corner[max(kRank, 1)];
};

// A row beyond the end repeats the last.
Row row_of(Index batch, Index row) {
  Row found;
  Index rest = min(row, rows() - 1);
  found.corner[0] = 0;
  UNROLL for (int i = kRank - 1; i >= 0; --i) {
    const WindowAxis axis = window_axis(i);
    found.corner[i] = remainder(rest, axis.outputs) * axis.stride - axis.pad;
    rest = quotient(rest, axis.outputs);
  }
  found.start = left_offset(batch, rest);
  return found;
}

// Where element k of the row lies. False if it is padding, or beyond the depth.
bool find_left(Row row, Index k, out Index position) {
  bool inside = k < depth();
  Index tap = kRank == 0 ? 0 : quotient(k, max(channels(), 1));
  position = row.start + (k - tap * channels()) * channel_step();
  UNROLL for (int i = kRank - 1; i >= 0; --i) {
    const WindowAxis axis = window_axis(i);
    const Index at = row.corner[i] + (i == 0 ? tap : remainder(tap, axis.taps)) * axis.dilation;
    inside = inside && UIndex(at) < UIndex(axis.cells);
    position += at * axis.jump;
    tap = quotient(tap, axis.taps);
  }
  return inside;
}

// Result's two indices. Groups lie side by side, and other batches one after another.
#if kGrouped
#define IN_RESULT(batch, row, column) (row), (batch) * columns() + (column)
#else
#define IN_RESULT(batch, row, column) (batch) * rows() + (row), (column)
#endif
