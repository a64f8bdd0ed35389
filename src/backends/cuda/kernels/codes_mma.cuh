// B for gemm_mma.cuh, if it is codes. They lie in shared memory as they are, and each warp
// dequantizes its own columns in registers.
// Needs, beyond codes.cuh: kTileColumns.
#pragma once

#include "codes.cuh"
#include "copies.cuh"

// A stage has the pieces of one step, then the first Scaling of each, and then any others.
constexpr int kPieces = kTileColumns * kStepPieces;
constexpr int kRightBytes = kPieces * (16 + kPieceScalings * sizeof(Scaling));

class CodeCopies {
 public:
  static constexpr int kEach = ceil_div(kPieces, kThreads);
  using Held = Scalings<kEach * kPieceScalings>;

  INLINE CodeCopies(const Args& a, Index first_column) : a_(a) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Index column = column_of_line(a, first_column + piece(i) / kStepPieces);
      codes_[i] = codes(a) + i64(column) * (depth(a) / (8 / kBits));
      blocks_[i] = block_at(a, column, 0);
    }
  }

  // The scales come in registers, since they may lie at any address.
  INLINE Held start(u32 stage, Index k) {
    copies_.start(list(stage, k));
    Held scalings;
#pragma unroll
    for (int run = 0; run < kPieceScalings; ++run) {
      const Index block = block_at(a_, 0, own_depth(k) + run * kScaleRun);
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        scalings.each[run * kEach + i] = scaling_of(a_, blocks_[i] + block);
        if (run == 0) prefetch_scalings(a_, blocks_[i], own_depth(k));
      }
    }
    return scalings;
  }

  INLINE void land(u8* stage, Index k, const Held& scalings) {
    copies_.land(list(shared_address(stage), k));
#pragma unroll
    for (int i = 0; i < kEach * kPieceScalings; ++i) {
      Scaling* const to = reinterpret_cast<Scaling*>(stage + kPieces * 16) + i / kEach * kPieces;
      if (has(i % kEach)) to[place(i % kEach)] = scalings.each[i];
    }
  }

 private:
  INLINE static u32 piece(int i) { return i * kThreads + threadIdx.x; }
  // The same piece of neighbouring lines lies side by side, as warps read it.
  INLINE static u32 place(int i) {
    return piece(i) % kStepPieces * kTileColumns + piece(i) / kStepPieces;
  }
  INLINE static bool has(int i) { return kPieces % kThreads == 0 || piece(i) < kPieces; }
  INLINE static Index own_depth(Index k) { return k + threadIdx.x % kStepPieces * (128 / kBits); }

  struct List {
    const CodeCopies& all;
    u32 stage;
    Index k;
    bool valid;

    template <class Copy>
    INLINE void operator()(Copy copy) const {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (has(i))
          copy(i, stage + place(i) * 16, all.codes_[i] + fetched_depth(k) / (8 / kBits), valid);
      }
    }
  };
  INLINE List list(u32 stage, Index k) const {
    const bool valid = own_depth(k) < depth(a_);
    return {*this, stage, valid ? own_depth(k) : 0, valid};
  }

  const Args& a_;
  const u8* codes_[kEach];
  Index blocks_[kEach];
  Copies<kEach, true> copies_;
};

// A warp's fragments of B, for Tiles tiles of 8 columns from `column` on, in the order of k.
template <int Tiles>
class CodeFragments {
 public:
  INLINE CodeFragments(const u8* stage, int column, Index k)
      : stage_(stage), line_(column + threadIdx.x % 32 / 4), k_(k) {}

  // For the chunks `first` and `first + 1`, of the tiles `tile` and `tile + 1`.
  INLINE void load(u32 (&words)[4], int first, int tile) {
    const int chunk = first % kPieceChunks;
#pragma unroll
    for (int n = tile; n < tile + 2; ++n) {
      const int place = first / kPieceChunks * kTileColumns + line_ + n * 8;
      if (chunk == 0) pieces_[n] = piece_at(place);
      if (chunk % kScalingChunks == 0) {
        scalings_[n] = reinterpret_cast<const Scaling*>(
            stage_ + kPieces * 16)[chunk / kScalingChunks * kPieces + place];
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        words[(n - tile) * 2 + i] =
            dequantize(pieces_[n], chunk + i, threadIdx.x % 4, scalings_[n]);
      }
    }
  }

 private:
#if kInFragments
  using Piece = u32;
  INLINE Piece piece_at(int place) const {
    return reinterpret_cast<const u32*>(stage_)[place * 4 + threadIdx.x % 4];
  }
#else
  using Piece = uint4;
  INLINE Piece piece_at(int place) const {
    return own_part(reinterpret_cast<const uint4*>(stage_)[place], k_);
  }
#endif

  const u8* stage_;
  int line_;
  Index k_;
  Piece pieces_[Tiles];
  Scaling scalings_[Tiles];
};
