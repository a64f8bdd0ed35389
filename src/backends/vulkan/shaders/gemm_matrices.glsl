// A float16 GEMM on cooperative matrices. Both operands have aligned lines along the depth.
// The warps form a grid of kWarpsDown by kWarpsAcross over the tile, kParts times: each part takes
// its share of every stage's depth, which keeps a small tile's many warps busy. Reads run kAhead
// stages ahead in registers, and pass through kBuffers tiles in shared memory.
// Needs: gemm.glsl, matrices.glsl, kTileDepth, left(), and B: codes.glsl with runs of 8,
// or right() and right_start(batch, column).
#define kLinePieces (kTileDepth / 8)
// The spare piece keeps neighbouring lines in different banks.
#define kPitch (kLinePieces + 1)
#define kBufferPieces ((kTileRows + kTileColumns) * kPitch)
#define kLinesAtOnce (kThreads / kLinePieces)
#define kLeftReads ((kTileRows + kLinesAtOnce - 1) / kLinesAtOnce)
#define kRightReads ((kTileColumns + kLinesAtOnce - 1) / kLinesAtOnce)
#define kOwnDown (kTileRows / kWarpsDown / 16)
#define kOwnAcross (kTileColumns / kWarpsAcross / 16)
#define kOwnDeep (kTileDepth / kParts / 16)
#define kSumsPitch (kTileColumns / 4 + 1)
#define kStripRows (kWarpsDown * 16)
#define kRowVectors (kTileColumns / Result_anchors)
#define kFinishes ((kStripRows * kRowVectors + kThreads - 1) / kThreads)

// Eight neighbours in a line of B, as they are read and then as float16.
#ifdef kBits
#define RightPiece Codes
#define NO_RIGHT NO_CODES
Index right_start(Index batch, Index column) { return column; }
RightPiece fetch_right(Index line, Index k) { return fetch_codes(line, k); }
uvec4 halves_of(RightPiece from) {
  uvec4 piece = uvec4(0);
  UNROLL for (int i = 0; i < 8; ++i) put2(piece, i, f16_bits(number_of(from, i)));
  return piece;
}
#else
#define RightPiece uvec4
#define NO_RIGHT uvec4(0)
RightPiece fetch_right(Index line, Index k) { return load_piece16(address(right(), line + k, 2)); }
uvec4 halves_of(RightPiece from) { return from; }
#endif

struct Stage {
  uvec4 left[kLeftReads];
  RightPiece right[kRightReads];
};

Row left_rows[kLeftReads];
Index right_lines[kRightReads];

int line_of(int read) { return read * kLinesAtOnce + thread / kLinePieces; }
bool is_in(int lines, int read) { return lines % kLinesAtOnce == 0 || line_of(read) < lines; }

Stage fetch(Index start) {
  const Index k = start + thread % kLinePieces * 8;
  Stage stage;
  UNROLL for (int i = 0; i < kLeftReads; ++i) {
    Index position;
    const bool inside = find_left(left_rows[i], k, position);
    stage.left[i] = uvec4(0);
    if (inside && is_in(kTileRows, i)) stage.left[i] = load_piece16(address(left(), position, 2));
  }
  UNROLL for (int i = 0; i < kRightReads; ++i) {
    stage.right[i] = NO_RIGHT;
    if (k < depth() && is_in(kTileColumns, i)) stage.right[i] = fetch_right(right_lines[i], k);
  }
  return stage;
}

void stash(Stage stage, int base) {
  const int first = base + thread % kLinePieces;
  UNROLL for (int i = 0; i < kLeftReads; ++i) {
    if (is_in(kTileRows, i)) pieces[first + line_of(i) * kPitch] = stage.left[i];
  }
  UNROLL for (int i = 0; i < kRightReads; ++i) {
    if (is_in(kTileColumns, i))
      pieces[first + (kTileRows + line_of(i)) * kPitch] = halves_of(stage.right[i]);
  }
}

// The sums of all parts, for the vector at this place in the strip.
void read_sums(out float values[Result_anchors], int line, int column) {
  UNROLL for (int lane = 0; lane < Result_anchors; ++lane) values[lane] = 0.0;
  UNROLL for (int part = 0; part < kParts; ++part) {
    UNROLL for (int first = 0; first < Result_anchors; first += 4) {
      const int at = (part * kStripRows + line) * kSumsPitch + (column + first) / 4;
      const vec4 four = uintBitsToFloat(pieces[at]);
      UNROLL for (int lane = 0; lane < min(Result_anchors, 4); ++lane) {
        values[first + lane] += four[Result_anchors >= 4 ? lane : column % 4 + lane];
      }
    }
  }
}

void run() {
  const Tile tile = tile_of_block();
  const int warp = thread / kWarp;
  const int across = warp % kWarpsAcross, down = warp / kWarpsAcross % kWarpsDown;
  const int part = warp / (kWarpsAcross * kWarpsDown);
  UNROLL for (int i = 0; i < kLeftReads; ++i)
    left_rows[i] = row_of(tile.batch, tile.row + line_of(i));
  UNROLL for (int i = 0; i < kRightReads; ++i) {
    right_lines[i] = right_start(tile.batch, min(tile.column + line_of(i), columns() - 1));
  }
  Stage ahead[kAhead];
  UNROLL for (int i = 0; i < kAhead; ++i) ahead[i] = fetch(i * kTileDepth);
#ifdef kBits
  prepare_codes();
#endif
  Sums sums[kOwnDown * kOwnAcross];
  UNROLL for (int i = 0; i < kOwnDown * kOwnAcross; ++i) sums[i] = ZERO_SUMS;

  // A warp's rows alternate with the other warps', so that each strip of the tile has one of each.
  const int own_left = down * 16 * kPitch + part * kOwnDeep * 2;
  const int own_right = (kTileRows + across * kOwnAcross * 16) * kPitch + part * kOwnDeep * 2;
  int base = 0;
  LOOP for (Index first = 0; first < depth(); first += kAhead * kTileDepth) {
    UNROLL for (int stage = 0; stage < kAhead; ++stage) {
      const Index start = first + stage * kTileDepth;
      if (stage == 0 || start < depth()) {
        if (kBuffers == 1) barrier();
        stash(ahead[stage], base);
        barrier();
        ahead[stage] = fetch(start + kAhead * kTileDepth);
        UNROLL for (int k = 0; k < kOwnDeep; ++k) {
          RightTile rights[kOwnAcross];
          UNROLL for (int j = 0; j < kOwnAcross; ++j) {
            LOAD_RIGHT(rights[j], base + own_right + j * 16 * kPitch + 2 * k, kPitch);
          }
          UNROLL for (int i = 0; i < kOwnDown; ++i) {
            LeftTile one_left;
            LOAD_LEFT(one_left, base + own_left + i * kStripRows * kPitch + 2 * k, kPitch);
            UNROLL for (int j = 0; j < kOwnAcross; ++j) {
              sums[i * kOwnAcross + j] =
                  MULTIPLY_ADD(one_left, rights[j], sums[i * kOwnAcross + j]);
            }
          }
        }
        base = (kBuffers - 1) * kBufferPieces - base;
      }
    }
  }

  // Strip by strip, the sums pass through shared memory to threads that hold whole vectors.
  UNROLL for (int strip = 0; strip < kOwnDown; ++strip) {
    const Index first_row = tile.row + strip * kStripRows;
    Result_Loaded beside[kFinishes];
    UNROLL for (int i = 0; i < kFinishes; ++i) {
      const int vector = i * kThreads + thread;
      beside[i] = Result_load(IN_RESULT(
          tile.batch, min(first_row + vector / kRowVectors, rows() - 1),
          min(tile.column + vector % kRowVectors * Result_anchors, columns() - Result_anchors)));
    }
    barrier();
    UNROLL for (int j = 0; j < kOwnAcross; ++j) {
      const int at = (part * kStripRows + down * 16) * kSumsPitch + (across * kOwnAcross + j) * 4;
      STORE_SUMS(sums[strip * kOwnAcross + j], at, kSumsPitch);
    }
    barrier();
    UNROLL for (int i = 0; i < kFinishes; ++i) {
      const int vector = i * kThreads + thread;
      const int line = vector / kRowVectors, column = vector % kRowVectors * Result_anchors;
      if (line < kStripRows && first_row + line < rows() && tile.column + column < columns()) {
        float values[Result_anchors];
        read_sums(values, line, column);
        Result_finish(beside[i], values,
                      IN_RESULT(tile.batch, first_row + line, tile.column + column));
      }
    }
  }
}
