// A few rows times a constant matrix, at the speed of reading the matrix once. Each warp takes 16
// of its lines and a part of k. Blocks are persistent, so each stages the rows only once.
//
// Needs: gemv_mma.cuh or gemv_fma.cuh, Left and Result (indexed row, column), Source with
// kEpsilon and kCentered if kNormalizes, kWeightsAreConstant, kInterleaved, kParts, kInFlight,
// columns(a) and prefetch_upcoming(a).
#pragma once

#include "interleave.cuh"
#include "team.cuh"

constexpr int kStepsEach = ceil_div(ceil_div(kPieces, 4), kParts);
constexpr int kTileLines = kThreads / 32 / kParts * 16;
using PartialSums = float[kParts][kMostRows][kTileLines];

// Every block computes the rows for itself, which is sooner than a kernel before it could.
INLINE void stage_row(const Args& a, Index row, Element* to) {
  constexpr int kVectors = ceil_div(kDepth / 8, kThreads);
  const auto place = [](int i) { return Index(i * kThreads + threadIdx.x) * 8; };
  const auto clamped = [&](int i) { return lesser(place(i), Index(kDepth - 8)); };
  Left::Loaded loaded[kVectors];
  float normalized[kVectors][8];
#pragma unroll
  for (int i = 0; i < kVectors; ++i) loaded[i] = Left::load(a, row, clamped(i));
  if (kNormalizes) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) evaluate<Source>(a, normalized[i], row, clamped(i));
    const auto mean_of = [&](auto term) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kVectors * 8; ++i) {
        if (place(i / 8) < kDepth) sum += term(normalized[i / 8][i % 8]);
      }
      return team_reduce<kThreads, 1>(sum, [](float x, float y) { return x + y; }) *
             (1.0f / kDepth);
    };
    const float mean = kCentered ? mean_of([](float x) { return x; }) : 0.0f;
    const float scale =
        rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + kEpsilon);
#pragma unroll
    for (int i = 0; i < kVectors * 8; ++i) {
      normalized[i / 8][i % 8] = (normalized[i / 8][i % 8] - mean) * scale;
    }
  }
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    float values[8];
    float ordered[8];
    Left::compute(a, loaded[i], normalized[i], values, row, clamped(i));
#pragma unroll
    for (int j = 0; j < 8; ++j) ordered[j] = values[staged_order(j)];
    if (place(i) < kDepth) store_pack<8>(to + staged_place(place(i)), ordered);
  }
}

// Of one tile of lines. A thread takes one of them, in some of the rows.
struct Epilogue {
  static constexpr int kResults = ceil_div(kMostRows * kTileLines, kThreads);
  Result::Loaded operands[kResults];
  Index column;

  INLINE static Index row_of(int i) { return Index(i * kThreads + threadIdx.x) / kTileLines; }

  INLINE void start(const Args& a, Index first_line) {
    const Index own = first_line + threadIdx.x % kTileLines;
    column = kInterleaved ? interleaved_column(own) : own;
#pragma unroll
    for (int i = 0; i < kResults; ++i) {
      operands[i] = Result::load(a, lesser(row_of(i), rows(a) - 1),
                                 lesser(column, columns(a) - Result::anchors));
    }
  }

  INLINE void finish(const Args& a, const PartialSums& partial) const {
#pragma unroll
    for (int i = 0; i < kResults; ++i) {
      if (row_of(i) >= rows(a) || column >= columns(a) || column % Result::anchors != 0) return;
      float totals[Result::anchors] = {};
#pragma unroll
      for (int j = 0; j < kParts * Result::anchors; ++j) {
        totals[j / kParts] += partial[j % kParts][row_of(i)][threadIdx.x % kTileLines + j / kParts];
      }
      finish_loaded<Result>(a, operands[i], totals, row_of(i), column);
    }
  }
};

INLINE void run(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  __shared__ PartialSums partial;
  Element* const staged = reinterpret_cast<Element*>(memory);
  const int part = threadIdx.x / 32 % kParts;
  const int warp_line = threadIdx.x / 32 / kParts * 16;
  const Index end = ceil_div(columns(a), 32) * 32;
  const Index stride = Index(gridDim.x) * kTileLines;
  Index first_line = Index(blockIdx.x) * kTileLines;
  // A block's last tile leaves the memory idle, so it fetches for the next kernel.
  const auto begin_tile = [&] {
    if (first_line + stride >= end) prefetch_upcoming(a);
  };

  Fetched fetched[kInFlight];
  if (!kWeightsAreConstant) wait_for_inputs();
#pragma unroll
  for (int step = 0; step < kInFlight; ++step) {
    fetched[step].load(a, first_line + warp_line, part * kStepsEach + step);
  }
  begin_tile();
  if (kWeightsAreConstant) wait_for_inputs();

  Epilogue epilogue;
  epilogue.start(a, first_line);
#pragma unroll 1
  for (Index row = 0; row < rows(a); ++row) stage_row(a, row, staged + row * kPitch);

  for (;;) {
    __syncthreads();
    Sums sums;
#pragma unroll 1
    for (int first = 0; first < kStepsEach; first += kInFlight) {
      const bool ends_tile = first + kInFlight >= kStepsEach;
      const Index next_line = ends_tile ? first_line + stride : first_line;
      const int next_step = ends_tile ? 0 : first + kInFlight;
#pragma unroll
      for (int slot = 0; slot < kInFlight; ++slot) {
        const int step = first + slot;
        sums.add(a, fetched[slot], staged, part * kStepsEach + step, step < kStepsEach);
        if (next_line < end && next_step + slot < kStepsEach) {
          fetched[slot].load(a, next_line + warp_line, part * kStepsEach + next_step + slot);
        }
      }
    }
    sums.finish([&](int row, int line, float sum) { partial[part][row][warp_line + line] = sum; });
    __syncthreads();
    epilogue.finish(a, partial);
    first_line += stride;
    if (first_line >= end) return;
    begin_tile();
    epilogue.start(a, first_line);
  }
}
