// How three spare warps of gemm_wgmma.cuh turn the B that TMA brought into what wgmma reads: codes
// into numbers, and float32 into pieces. So weights are held once, as they are.
// Needs, beyond pieces.cuh and any codes.cuh: kTileColumns.
#pragma once

#include "pieces.cuh"

constexpr int kConverters = 96;
constexpr int kRightChunks = kTileColumns * 8;
// A stage has the numbers or their high pieces, then any rests, then any codes.
constexpr int kConvertedBytes = kRightChunks * 16 * (kEmulation != kUnsplit ? 2 : 1);

INLINE void put_chunk(uint4* to, uint4 y) {
#if kEmulation != kUnsplit
  to[kRightChunks] = {cut_rest<Side::right>(y.x), cut_rest<Side::right>(y.y),
                      cut_rest<Side::right>(y.z), cut_rest<Side::right>(y.w)};
#endif
  *to = y;
}

#if kHasCodes
// Of one line in one step.
constexpr int kCodeBytes = kStepPieces * 16;

// Codes are fetched as bytes.
INLINE int fetched_at(int k) { return u32(k) / (kCodeBytes * 8 / kBits) * kCodeBytes; }

// A thread takes pieces of 16 bytes of codes.
class Converter {
 public:
  INLINE Converter(const Args& a, int thread) : a_(a), thread_(thread) {}

  INLINE void start(const Tile& tile, Index k) {
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      blocks_[i] = block_at(a_, column_of_line(a_, tile.column + line(i)), 0);
    }
    k_ = k + thread_ % kStepPieces * kPieceChunks * kChunkCodes;
    load_scalings();
  }

  // One step after another. The next one's scales are under way meanwhile.
  INLINE void convert(uint4* right) {
    const auto scalings = scalings_;
    const Index k = k_;
    k_ += 8 * kChunkCodes;
    load_scalings();
    const uint4* const all = right + kConvertedBytes / 16;
#pragma unroll
    for (int i = 0; i < kRounds; ++i) {
      if (kPieces % kConverters != 0 && i * kConverters + thread_ >= kPieces) break;
      const uint4 own =
          own_part(all[interleaved_column(line(i)) * kStepPieces + piece(i) % kStepPieces], k);
#pragma unroll
      for (int j = 0; j < kPieceChunks; ++j) {
        const int chunk = piece(i) % kStepPieces * kPieceChunks + j;
        put_chunk(right + line(i) * 8 + (chunk ^ line(i) % 8),
                  dequantize(chunk_of(own, j), scalings.each[j / kScalingChunks * kRounds + i]));
      }
    }
  }

 private:
  static constexpr int kPieces = kTileColumns * kStepPieces;
  static constexpr int kRounds = ceil_div(kPieces, kConverters);

  INLINE u32 piece(int round) const { return round * kConverters + thread_; }
  INLINE u32 line(int round) const { return piece(round) / kStepPieces; }

  INLINE void load_scalings() {
#pragma unroll
    for (int run = 0; run < kPieceScalings; ++run) {
      const Index block = block_at(a_, 0, k_ + run * kScaleRun);
#pragma unroll
      for (int i = 0; i < kRounds; ++i) {
        scalings_.each[run * kRounds + i] = scaling_of(a_, blocks_[i] + block);
        if (run == 0) prefetch_scalings(a_, blocks_[i], k_);
      }
    }
  }

  const Args& a_;
  u32 thread_;
  Index k_;
  Index blocks_[kRounds];
  Scalings<kRounds * kPieceScalings> scalings_;
};
#else
constexpr int kCodeBytes = 0;

INLINE int fetched_at(int k) { return k; }

class Converter {
 public:
  INLINE Converter(const Args& /*a*/, int thread) : thread_(thread) {}

  INLINE void start(const Tile& /*tile*/, Index /*k*/) {}

  INLINE void convert(uint4* right) const {
    constexpr int kAtOnce = 4;
    uint4* const own = right + thread_;
    const auto has = [&](int at) {
      return at + kConverters <= kRightChunks || at + thread_ < kRightChunks;
    };
#pragma unroll
    for (int first = 0; first < kRightChunks; first += kAtOnce * kConverters) {
      uint4 words[kAtOnce];
#pragma unroll
      for (int i = 0, at = first; i < kAtOnce && at < kRightChunks; ++i, at += kConverters) {
        if (has(at)) words[i] = own[at];
      }
#pragma unroll
      for (int i = 0, at = first; i < kAtOnce && at < kRightChunks; ++i, at += kConverters) {
        if (has(at)) put_chunk(own + at, words[i]);
      }
    }
  }

 private:
  int thread_;
};
#endif
