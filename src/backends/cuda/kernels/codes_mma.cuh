// B for gemm_mma.cuh, if it is codes. They lie in shared memory as they are, and each warp
// dequantizes its own columns in registers.
// Needs, beyond codes.cuh: kTileColumns.
#pragma once

#include "codes.cuh"
#include "copies.cuh"

// A step is eight chunks. A stage has their codes in pieces of 16 bytes, and then a Scaling for
// each.
constexpr int kLinePieces = kChunkBits / 16;
constexpr int kPieces = kTileColumns * kLinePieces;
constexpr int kRightBytes = kPieces * (16 + sizeof(Scaling));

class CodeCopies {
 public:
  static constexpr int kEach = ceil_div(kPieces, kThreads);
  using Held = Scalings<kEach>;

  INLINE CodeCopies(const Args& a, Index first_column) : a_(a) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const Index column = column_of_line(a, first_column + piece(i) / kLinePieces);
      codes_[i] = codes(a) + i64(column) * (depth(a) / (8 / kBits));
      blocks_[i] = block_at(a, column, 0);
    }
  }

  // The scales come in registers, since they may lie at any address.
  INLINE Held start(u32 stage, Index k) {
    copies_.start(list(stage, k));
    const Index block = block_at(a_, 0, own_depth(k));
    Held scalings;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      scalings.each[i] = scaling_of(a_, blocks_[i] + block);
      prefetch_scalings(a_, blocks_[i], own_depth(k));
    }
    return scalings;
  }

  INLINE void land(u8* stage, Index k, const Held& scalings) {
    copies_.land(list(shared_address(stage), k));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (has(i)) reinterpret_cast<Scaling*>(stage + kPieces * 16)[place(i)] = scalings.each[i];
    }
  }

 private:
  INLINE static u32 piece(int i) { return i * kThreads + threadIdx.x; }
  // The same piece of neighbouring lines lies side by side, as warps read it.
  INLINE static u32 place(int i) {
    return piece(i) % kLinePieces * kTileColumns + piece(i) / kLinePieces;
  }
  INLINE static bool has(int i) { return kPieces % kThreads == 0 || piece(i) < kPieces; }
  INLINE static Index own_depth(Index k) { return k + threadIdx.x % kLinePieces * (128 / kBits); }

  struct List {
    const CodeCopies& all;
    u32 stage;
    Index k;
    bool valid;

    template <class Copy>
    INLINE void operator()(Copy copy) const {
#pragma unroll
      for (int i = 0; i < kEach; ++i) {
        if (has(i)) copy(i, stage + place(i) * 16, all.codes_[i] + UIndex(k) / (8 / kBits), valid);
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
  INLINE CodeFragments(const u8* stage, int column)
      : stage_(stage), line_(column + threadIdx.x % 32 / 4) {}

  // For the chunks `first` and `first + 1`, of the tiles `tile` and `tile + 1`.
  INLINE void load(u32 (&words)[4], int first, int tile) {
    constexpr int kInPiece = 8 / kLinePieces;
#pragma unroll
    for (int n = tile; n < tile + 2; ++n) {
      if (first % kInPiece == 0) {
        const int place = first / kInPiece * kTileColumns + line_ + n * 8;
        pieces_[n] = reinterpret_cast<const uint4*>(stage_)[place];
        scalings_[n] = reinterpret_cast<const Scaling*>(stage_ + kPieces * 16)[place];
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        words[(n - tile) * 2 + i] =
            dequantize(chunk_of(pieces_[n], first % kInPiece + i), threadIdx.x % 4, scalings_[n]);
      }
    }
  }

 private:
  const u8* stage_;
  int line_;
  uint4 pieces_[Tiles];
  Scaling scalings_[Tiles];
};
