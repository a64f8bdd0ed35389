// A GEMM by plain multiply-adds, for any type and strides. Each thread sums kOwnRows by
// kOwnColumns results in registers, from tiles in shared memory.
// Needs: gemm.glsl, Value, Vector of four, kTileDepth, kRunDepth, Left (position), and B:
// codes.glsl, or Right, which is indexed (batch, column, k), or (batch, k, column) if kRightAcross.
#ifdef kBits
#define Right_lanes kRun
#define kRightAcross 0
#endif
#ifndef TIMES
#define TIMES(x, y) ((x) * (y))
#endif
#define kAcross (kTileColumns / kOwnColumns)
#define kDown (kTileRows / kOwnRows)
#define kLeftReads ((kTileRows * kTileDepth / Left_lanes + kThreads - 1) / kThreads)
#define kRightReads ((kTileColumns * kTileDepth / Right_lanes + kThreads - 1) / kThreads)

// The spare vector keeps the stores of one row's elements in different banks.
shared Vector left_tile[kTileDepth][kTileRows / 4 + 1];
shared Vector right_tile[kTileDepth][kTileColumns / 4 + 1];

Value left_ahead[kLeftReads][Left_lanes];
Row left_rows[kLeftReads];

// Where a thread's read lies in its tile: (line, k).
ivec2 left_spot(int read) {
  const int first = (read * kThreads + thread) * Left_lanes;
  return ivec2(first / kTileDepth, first % kTileDepth);
}
ivec2 right_spot(int read) {
  const int first = (read * kThreads + thread) * Right_lanes;
  return kRightAcross != 0 ? ivec2(first % kTileColumns, first / kTileColumns)
                           : ivec2(first / kTileDepth, first % kTileDepth);
}

#ifdef kBits
Codes right_ahead[kRightReads];

void clear_right(int read) { right_ahead[read] = NO_CODES; }
void fetch_right(int read, Index batch, Index column, Index k) {
  right_ahead[read] = fetch_codes(column, k);
}
Value right_value(int read, int lane) { return number_of(right_ahead[read], lane); }
#else
Value right_ahead[kRightReads][Right_lanes];

void clear_right(int read) {
  UNROLL for (int lane = 0; lane < Right_lanes; ++lane) right_ahead[read][lane] = Value(0);
}
void fetch_right(int read, Index batch, Index column, Index k) {
  Right_evaluate(right_ahead[read], batch, kRightAcross != 0 ? k : column,
                 kRightAcross != 0 ? column : k);
}
Value right_value(int read, int lane) { return right_ahead[read][lane]; }
#endif

void fetch(Tile tile, Index start) {
  UNROLL for (int i = 0; i < kLeftReads; ++i) {
    Index position;
    UNROLL for (int lane = 0; lane < Left_lanes; ++lane) left_ahead[i][lane] = Value(0);
    if (find_left(left_rows[i], start + left_spot(i).y, position)) {
      Left_evaluate(left_ahead[i], position);
    }
  }
  UNROLL for (int i = 0; i < kRightReads; ++i) {
    const Index column = tile.column + right_spot(i).x, k = start + right_spot(i).y;
    clear_right(i);
    if (column < columns() && k < depth()) fetch_right(i, tile.batch, column, k);
  }
}

void stash() {
  UNROLL for (int i = 0; i < kLeftReads; ++i) {
    const ivec2 at = left_spot(i);
    UNROLL for (int lane = 0; lane < Left_lanes; ++lane) {
      if (at.x < kTileRows) left_tile[at.y + lane][at.x / 4][at.x % 4] = left_ahead[i][lane];
    }
  }
  UNROLL for (int i = 0; i < kRightReads; ++i) {
    UNROLL for (int lane = 0; lane < Right_lanes; ++lane) {
      const ivec2 at = right_spot(i) + (kRightAcross != 0 ? ivec2(lane, 0) : ivec2(0, lane));
      if (at.x < kTileColumns && at.y < kTileDepth) {
        right_tile[at.y][at.x / 4][at.x % 4] = right_value(i, lane);
      }
    }
  }
}

void run() {
  const Tile tile = tile_of_block();
  const int x = thread % kAcross, y = thread / kAcross;
  UNROLL for (int i = 0; i < kLeftReads; ++i) {
    left_rows[i] = row_of(tile.batch, tile.row + left_spot(i).x);
  }
  // A thread's rows and columns come in runs of four, which lie far apart.
  Vector sums[kOwnRows][kOwnColumns / 4];
  UNROLL for (int i = 0; i < kOwnRows; ++i) {
    UNROLL for (int j = 0; j < kOwnColumns / 4; ++j) sums[i][j] = Vector(0);
  }
#if kRunDepth > 0
  Vector earlier[kOwnRows][kOwnColumns / 4] = sums;
#endif

  fetch(tile, 0);
#ifdef kBits
  prepare_codes();
#endif
  LOOP for (Index start = 0; start < depth(); start += kTileDepth) {
    barrier();
    stash();
    barrier();
    fetch(tile, start + kTileDepth);
    OVER_DEPTH for (int k = 0; k < kTileDepth; ++k) {
      Vector right[kOwnColumns / 4];
      UNROLL for (int j = 0; j < kOwnColumns / 4; ++j) right[j] = right_tile[k][j * kAcross + x];
      UNROLL for (int i = 0; i < kOwnRows; i += 4) {
        const Vector left = left_tile[k][i / 4 * kDown + y];
        UNROLL for (int j = 0; j < kOwnColumns; ++j)
          sums[i + j % 4][j / 4] += TIMES(left[j % 4], right[j / 4]);
      }
    }
#if kRunDepth > 0
    const bool is_last = start + kTileDepth >= depth();
    if (!is_last && UIndex(start + kTileDepth) % kRunDepth != 0) continue;
    UNROLL for (int i = 0; i < kOwnRows; ++i) {
      UNROLL for (int j = 0; j < kOwnColumns / 4; ++j) {
        earlier[i][j] += sums[i][j];
        sums[i][j] = is_last ? earlier[i][j] : Vector(0);
      }
    }
#endif
  }

  UNROLL for (int i = 0; i < kOwnRows; ++i) {
    const Index row = tile.row + (i / 4 * kDown + y) * 4 + i % 4;
    UNROLL for (int j = 0; j < kOwnColumns; j += Result_anchors) {
      const Index column = tile.column + (j / 4 * kAcross + x) * 4 + j % 4;
      Value values[Result_anchors];
      UNROLL for (int lane = 0; lane < Result_anchors; ++lane)
        values[lane] = sums[i][j / 4][j % 4 + lane];
      if (row < rows() && column < columns()) {
        Result_finish(Result_load(IN_RESULT(tile.batch, row, column)), values,
                      IN_RESULT(tile.batch, row, column));
      }
    }
  }
}
