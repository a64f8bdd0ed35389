// The inner loops of a GEMM whose weights stay packed, as codes of 2, 4 or 8 bits.
#pragma once

#include <array>
#include <optional>

#include "backends/cpu/block.h"

namespace roost::cpu::simd {

/// panel_width() columns of weights. Each array has rows of that many elements.
struct CodePanel {
  int bits = 4;
  std::int64_t blocks = 0;
  std::int64_t block_words = 0;
  /// 32-bit words, each with consecutive codes of its column, from the low bits.
  const std::byte* words = nullptr;
  /// float32, with a row for each block.
  const std::byte* scales = nullptr;
  /// Likewise, as uint8 or float32. If it is null, zero is the middle code.
  const std::byte* zero_points = nullptr;
  bool zero_points_are_bytes = false;
  /// What each 4-bit code stands for, if not its distance from zero. Rounded rows take none.
  std::optional<std::array<float, 16>> codebook;
};

/// What goes with a block of floats that were rounded to int8.
struct RoundedBlock {
  float scale = 0;
  float sum_of_codes = 0;
};

/// Rows of floats as int8, with a scale for each block of the depth.
struct RoundedRows {
  /// A row has the terms that meet the lowest code in each byte of the weights, then those that
  /// meet the next code, and so on.
  MutableBlock codes;
  /// Of RoundedBlock.
  MutableBlock blocks;

  RoundedRows from(std::int64_t row) const { return {codes.from(row), blocks.from(row)}; }
};

/// Writes the weights in `count` rows of words as float32, with a row for each code.
void dequantize_panel(const CodePanel& panel, std::int64_t first, std::int64_t count,
                      std::byte* to);
/// One row of float32 times the panel.
void multiply_row_by_codes(const std::byte* row, const CodePanel& panel, std::byte* to);

/// Whether this CPU multiplies int8 by such codes exactly, and faster than floats.
bool multiplies_rounded_rows(int bits);
/// Fills the first row of `to`, for weights that are shaped like this panel. `spare` has room for
/// one row of codes.
void round_row(const std::byte* row, const CodePanel& panel, const RoundedRows& to,
               std::byte* spare);
/// Gives float32, in rows as wide as the panel.
void multiply_rounded_rows(const RoundedRows& rows, std::int64_t count, const CodePanel& panel,
                           MutableBlock to);

}  // namespace roost::cpu::simd
