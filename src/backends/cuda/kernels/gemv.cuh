// A few rows times a constant matrix, at the speed of reading the matrix once. Each warp takes 16
// of its lines and a part of k.
//
// Needs: gemv_mma.cuh or gemv_fma.cuh, Left and Result (indexed row, column), Source with
// kEpsilon and kCentered if kNormalizes, kWeightsAreConstant, kInterleaved, kParts, kInFlight and
// columns(a).
#pragma once

#include "interleave.cuh"
#include "team.cuh"

constexpr int kStepsEach = ceil_div(ceil_div(kPieces, 4), kParts);
constexpr int kGroups = kThreads / 32 / kParts;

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

INLINE void run(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  __shared__ float partial[kParts][kMostRows][kGroups * 16];
  Element* const staged = reinterpret_cast<Element*>(memory);
  const int part = threadIdx.x / 32 % kParts;
  const int warp_line = threadIdx.x / 32 / kParts * 16;
  const Index first_line = Index(blockIdx.x) * (kGroups * 16);

  Fetched fetched[kInFlight];
  const auto fetch = [&](int slot, int step) {
    fetched[slot].load(a, first_line + warp_line, part * kStepsEach + step);
  };
  if (!kWeightsAreConstant) wait_for_inputs();
#pragma unroll
  for (int step = 0; step < kInFlight; ++step) fetch(step, step);
  if (kWeightsAreConstant) wait_for_inputs();

  constexpr int kResults = ceil_div(kMostRows * kGroups * 16, kThreads);
  const auto row_of = [](int i) { return Index(i * kThreads + threadIdx.x) / (kGroups * 16); };
  const int result_line = threadIdx.x % (kGroups * 16);
  const Index column =
      kInterleaved ? interleaved_column(first_line + result_line) : first_line + result_line;
  Result::Loaded operands[kResults];
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    operands[i] = Result::load(a, lesser(row_of(i), rows(a) - 1),
                               lesser(column, columns(a) - Result::anchors));
  }
#pragma unroll 1
  for (Index row = 0; row < rows(a); ++row) stage_row(a, row, staged + row * kPitch);
  __syncthreads();

  Sums sums;
#pragma unroll 1
  for (int first = 0; first < kStepsEach; first += kInFlight) {
#pragma unroll
    for (int slot = 0; slot < kInFlight; ++slot) {
      const int step = first + slot;
      sums.add(a, fetched[slot], staged, part * kStepsEach + step, step < kStepsEach);
      if (step + kInFlight < kStepsEach) fetch(slot, step + kInFlight);
    }
  }

  sums.finish([&](int row, int line, float sum) { partial[part][row][warp_line + line] = sum; });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    if (row_of(i) >= rows(a) || column >= columns(a) || column % Result::anchors != 0) return;
    float totals[Result::anchors] = {};
#pragma unroll
    for (int j = 0; j < kParts * Result::anchors; ++j) {
      totals[j / kParts] += partial[j % kParts][row_of(i)][result_line + j / kParts];
    }
    finish_loaded<Result>(a, operands[i], totals, row_of(i), column);
  }
}
