// Products of 16 x 16 float16 tiles, summed in float32 by the kWarp threads of a warp together.
// Tiles lie in `pieces`, which holds eight float16 or four float32 in each. `at` is a tile's first
// piece, and `pitch` the pieces from one line to the next. Needs: kPieces, kWarp.
//   LOAD_LEFT            A, whose lines are rows
//   LOAD_RIGHT           B, whose lines are columns, and LOAD_RIGHT_ROWS if they are rows
//   LOAD_SUMS, STORE_SUMS, ZERO_SUMS, MULTIPLY_ADD
//   WARP_BARRIER         orders a warp's uses of shared memory; every warp must reach it
// Each thread has kOwnSums of a Sums, in an order that only the device knows.
shared uvec4 pieces[kPieces];
#define kOwnSums (256 / kWarp)

#if defined(MATRICES_KHR)

#define LeftTile coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define RightTile coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define LOAD_LEFT(tile, at, pitch) \
  coopMatLoad(tile, pieces, at, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define LOAD_RIGHT(tile, at, pitch) \
  coopMatLoad(tile, pieces, at, pitch, gl_CooperativeMatrixLayoutColumnMajor)
#define STORE_SUMS(tile, at, pitch) \
  coopMatStore(tile, pieces, at, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define MULTIPLY_ADD coopMatMulAdd

#elif defined(MATRICES_NV)

#define LeftTile fcoopmatNV<16, gl_ScopeSubgroup, 16, 16>
#define RightTile LeftTile
#define Sums fcoopmatNV<32, gl_ScopeSubgroup, 16, 16>
#define LOAD_LEFT(tile, at, pitch) coopMatLoadNV(tile, pieces, at, pitch, false)
#define LOAD_RIGHT(tile, at, pitch) coopMatLoadNV(tile, pieces, at, pitch, true)
#define STORE_SUMS(tile, at, pitch) coopMatStoreNV(tile, pieces, at, pitch, false)
#define MULTIPLY_ADD coopMatMulAddNV

#endif

#ifdef MATRICES_EMULATED
#include "emulated_matrices.glsl"
#else
#define LOAD_RIGHT_ROWS LOAD_LEFT
#define LOAD_SUMS LOAD_LEFT
#define ZERO_SUMS Sums(0.0)
#define WARP_BARRIER subgroupBarrier()
#endif

uvec4 packed_halves(float values[8]) {
  uvec4 piece = uvec4(0);
  UNROLL for (int i = 0; i < 8; ++i) put2(piece, i, f16_bits(values[i]));
  return piece;
}
