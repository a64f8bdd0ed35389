// The input and output transforms of Winograd's F(2x2, 3x3), on float32 channels.
#pragma once

#include <array>

#include "backends/cpu/block.h"

namespace roost::cpu::simd {

/// A patch of 4x4 input pixels gives 2x2 output pixels.
constexpr int kPatchSide = 4;
constexpr int kPatchStep = 2;

/// The channels of each pixel in one row of a patch.
using PatchRow = std::array<const std::byte*, kPatchSide>;

/// One row of a transformed patch is made from `first + sign * second`.
struct RowPair {
  PatchRow first;
  PatchRow second;
  float sign = 1;
};

/// Writes the row's four cells to the four rows of `to`.
void transform_patch_row(const RowPair& rows, std::int64_t channels, MutableBlock to);

/// The products of consecutive patches, in the three rows of cells that one output row needs.
struct PatchProducts {
  /// A row for each patch, of the first cell.
  Block first;
  /// The bytes from one cell to the next, in row-major order.
  std::int64_t cell_pitch = 0;
  /// What the second and third rows of cells are multiplied by.
  float sign = 1;
};

/// Writes a row of `to` for each output pixel.
void transform_products(const PatchProducts& products, MutableBlock to, Extent extent);

}  // namespace roost::cpu::simd
