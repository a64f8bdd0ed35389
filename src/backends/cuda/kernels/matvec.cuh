// A few rows times a constant matrix, at the speed of reading the matrix once. Each warp takes 16
// of its lines and a part of k, straight from memory into mma's registers: a sum does not care in
// which order k runs, so a thread's 16 bytes can be any that lie together.
//
// Needs: Element, Left and Result (indexed row, column), Source with kEpsilon and kCentered if
// kNormalizes, kBits (16, or 4 or 8 for codes), kBlock, kHasZeros, kDepth, kLines, kInterleaved,
// kMostRows, kParts, kInFlight, rows(a), columns(a), and line(a, n), scales(a) and zeros(a).
#pragma once

#include "interleave.cuh"
#include "mma.cuh"
#include "team.cuh"

constexpr int kPerPiece = 128 / kBits;
constexpr int kPieces = kDepth / kPerPiece;
constexpr int kStepsEach = ceil_div(ceil_div(kPieces, 4), kParts);
constexpr int kGroups = kThreads / 32 / kParts;
constexpr int kPitch = kDepth + 32;

// Sixteen bytes of one line, and what turns its codes into numbers.
struct Piece {
  u32 words[4];
  Element scale;
  Element zero;

  INLINE void load(const Args& a, Index n, int piece) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(line(a, n) + piece * 16));
    const Index block = n * (kDepth / kBlock) + piece * kPerPiece / kBlock;
    if (kBits < 16) scale = scales(a)[block];
    if (kHasZeros) zero = zeros(a)[block];
  }

  // Pair i of the piece's numbers. Codes pair up with those 16 bits away.
  INLINE u32 pair(int i) const {
    if (kBits == 16) return words[i];
    constexpr int kPerWord = 16 / kBits;
    constexpr u32 kMask = ((1u << kBits) - 1) * 0x10001u;
    constexpr float kMiddle = kHasZeros ? 0 : 1 << (kBits - 1);
    const u32 codes = words[i / kPerWord] >> i % kPerWord * kBits & kMask;
    u32 centered;
    if (is_same<Element, bf16> && kBits == 8) {
      centered =
          narrow_pair<Element>(float(codes & 0xFFFF) - kMiddle, float(codes >> 16) - kMiddle);
    } else {
      // In the low bits of this number's mantissa, a code counts whole units.
      constexpr float kBase = is_same<Element, f16> ? 1024 : 128;
      centered = multiply_add(codes | both(kBase), both(1), both(-kBase - kMiddle));
    }
    if (kHasZeros) centered = multiply_add(zero.bits * 0x10001u, both(-1), centered);
    return multiply_add(centered, scale.bits * 0x10001u, 0x80008000u);
  }

  // For small integers, which need no rounding.
  INLINE static u32 both(float value) {
    const u32 bits = __float_as_uint(value);
    const u32 half = (bits >> 16 & 0x8000) | ((bits & 0x7FFFFFFF) - (112u << 23)) >> 13;
    return (is_same<Element, f16> ? half : bits >> 16) * 0x10001u;
  }

  INLINE static u32 multiply_add(u32 x, u32 y, u32 z) {
    if (is_same<Element, f16>) {
      asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
    } else {
      asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
    }
    return x;
  }
};

// Which of eight neighbours goes to place i, to meet the pairs of Piece.
INLINE constexpr int paired_with_codes(int i) {
  return kBits == 16 ? i : kBits == 4 ? i / 2 + i % 2 * 4 : i / 4 * 4 + i % 4 / 2 + i % 2 * 2;
}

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
    for (int j = 0; j < 8; ++j) ordered[j] = values[paired_with_codes(j)];
    if (place(i) < kDepth) store_pack<8>(to + place(i), ordered);
  }
}

INLINE void multiply(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  __shared__ float partial[kParts][kMostRows][kGroups * 16];
  Element* const staged = reinterpret_cast<Element*>(memory);
  const int lane = threadIdx.x % 32;
  const int part = threadIdx.x / 32 % kParts;
  const int own_line = threadIdx.x / 32 / kParts * 16 + lane / 4;
  const Index first_line = Index(blockIdx.x) * (kGroups * 16);
  const auto piece_at = [&](int step) { return (part * kStepsEach + step) * 4 + lane % 4; };

  Piece pieces[kInFlight][2];
  const auto fetch = [&](int slot, int step) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      pieces[slot][half].load(a, lesser(first_line + own_line + half * 8, Index(kLines - 1)),
                              lesser(piece_at(step), kPieces - 1));
    }
  };
#pragma unroll
  for (int step = 0; step < kInFlight; ++step) fetch(step, step);
  wait_for_inputs();

  constexpr int kResults = ceil_div(kMostRows * kGroups * 16, kThreads);
  const auto row_of = [](int i) { return Index(i * kThreads + threadIdx.x) / (kGroups * 16); };
  const int result_line = threadIdx.x % (kGroups * 16);
  const Index column =
      kInterleaved ? interleaved_column(first_line + result_line) : first_line + result_line;
  Result::Loaded operands[kResults];
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    operands[i] = Result::load(a, lesser(row_of(i), rows(a) - 1), lesser(column, columns(a) - 1));
  }
#pragma unroll 1
  for (Index row = 0; row < rows(a); ++row) stage_row(a, row, staged + row * kPitch);
  __syncthreads();

  const Element* const own_row = staged + lesser(Index(lane / 4), rows(a) - 1) * kPitch;
  float sums[2][4] = {};
#pragma unroll 1
  for (int first = 0; first < kStepsEach; first += kInFlight) {
#pragma unroll
    for (int slot = 0; slot < kInFlight; ++slot) {
      const int step = first + slot;
      const bool valid = step < kStepsEach && piece_at(step) < kPieces;
#pragma unroll
      for (int v = 0; v < kPerPiece / 8; ++v) {
        Pack<Element, 8> x = {};
        if (valid) x = load_pack<8>(own_row + piece_at(step) * kPerPiece + v * 8);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const int pair = v * 4 + i * 2;
          const u32 weights[4] = {pieces[slot][0].pair(pair), pieces[slot][1].pair(pair),
                                  pieces[slot][0].pair(pair + 1), pieces[slot][1].pair(pair + 1)};
          mma<Element>(sums[i], weights, x.words + i * 2);
        }
      }
      if (step + kInFlight < kStepsEach) fetch(slot, step + kInFlight);
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane % 4 * 2 + i % 2;
    if (row < kMostRows) partial[part][row][own_line + i / 2 * 8] = sums[0][i] + sums[1][i];
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kResults; ++i) {
    if (row_of(i) >= rows(a) || column >= columns(a)) return;
    float total = 0;
#pragma unroll
    for (int other = 0; other < kParts; ++other) total += partial[other][row_of(i)][result_line];
    finish_loaded<Result>(a, operands[i], &total, row_of(i), column);
  }
}
