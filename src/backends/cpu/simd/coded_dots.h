#pragma once

#include <optional>

#include "backends/cpu/block.h"

namespace roost::cpu::simd {

/// Codes are unpacked this many bytes at a time, so a block is a whole number of them.
constexpr std::int64_t kCodeGroupBytes = 16;

/// The products of one float32 vector with some lines of packed codes.
struct CodedDots {
  /// For each group of bytes: what meets the lowest field of each byte, then the next field, ...
  const float* vector = nullptr;
  int bits = 4;
  std::int64_t lines = 0;
  std::int64_t blocks = 0;
  std::int64_t block_bytes = 0;
  Block codes;
  /// float32, one for each block of each line.
  Block scales;
  std::optional<Block> zero_points;
  /// One float32 for each line.
  std::byte* to = nullptr;
};

void coded_dots(const CodedDots& dots);

}  // namespace roost::cpu::simd
