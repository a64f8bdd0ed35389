// matrices.glsl in plain code, so that the shaders built on it are tested on devices that have no
// such hardware. Each of a warp's 32 threads has half of a row. B is read only as it is multiplied.
struct LeftTile {
  uvec4 row[2];
};
struct RightTile {
  int at, pitch;
  bool by_rows;
};
#define Sums float[8]

int own_row() { return thread % 32 / 2; }
int own_piece(int at, int pitch, int i) { return at + own_row() * pitch + thread % 2 * 2 + i / 4; }

Sums multiply_add(LeftTile left, RightTile right, Sums sums) {
  LOOP for (int i = 0; i < 8 * 16; ++i) {
    const int column = thread % 2 * 8 + i / 16, k = i % 16;
    const int line = right.by_rows ? k : column, along = right.by_rows ? column : k;
    const uint word = pieces[right.at + line * right.pitch + along / 8][along % 8 / 2];
    sums[i / 16] += f16_value(get2(left.row[k / 8], k % 8)) * f16_value(word >> along % 2 * 16);
  }
  return sums;
}

#define LOAD_LEFT(tile, at, pitch) \
  tile = LeftTile(uvec4[2](pieces[at + own_row() * pitch], pieces[at + own_row() * pitch + 1]))
#define LOAD_RIGHT(tile, at, pitch) tile = RightTile(at, pitch, false)
#define LOAD_RIGHT_ROWS(tile, at, pitch) tile = RightTile(at, pitch, true)
#define LOAD_SUMS(tile, at, pitch)       \
  UNROLL for (int nth = 0; nth < 8; ++nth) \
  tile[nth] = f32_value(pieces[own_piece(at, pitch, nth)][nth % 4])
#define STORE_SUMS(tile, at, pitch)      \
  UNROLL for (int nth = 0; nth < 8; ++nth) \
  pieces[own_piece(at, pitch, nth)][nth % 4] = f32_bits(tile[nth])
#define ZERO_SUMS Sums(0, 0, 0, 0, 0, 0, 0, 0)
#define MULTIPLY_ADD multiply_add
#define WARP_BARRIER barrier()
