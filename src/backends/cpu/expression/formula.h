#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/block.h"
#include "backends/cpu/expression/code.h"
#include "backends/cpu/expression/index_map.h"
#include "backends/cpu/threads/scratch.h"

namespace roost::cpu {

/// The memory of one launch.
struct Frame {
  std::span<std::byte* const> slots;
  Fault* status = nullptr;
};

/// Sees a tensor as a matrix. An axis that is in neither list stays at position 0.
struct MatrixAxes {
  std::vector<int> rows;
  std::vector<int> columns;

  /// The axes before `first_column` count rows, and the others columns.
  static MatrixAxes split(std::size_t rank, std::size_t first_column);
  /// The last axis, if there is one, counts columns.
  static MatrixAxes last(std::size_t rank) { return split(rank, rank == 0 ? 0 : rank - 1); }
};

/// A part of a matrix.
struct Tile {
  std::int64_t row = 0;
  std::int64_t column = 0;
  Extent extent;
  /// Takes every so many rows.
  std::int64_t row_step = 1;
};

/// Where a matrix lies in a slot. Offsets count bytes, or elements for Opcode::index.
struct MatrixAccess {
  int slot = -1;
  std::int64_t offset = 0;
  IndexMap rows;
  IndexMap columns;
};

MatrixAccess bind_access(const Instruction& instruction, Symbols symbols, const Shape& shape,
                         const MatrixAxes& axes);

/// False only if the expression is broadcast along the axis.
bool varies_along(const Expression& expression, int axis);

/// An Expression at known dims, as a matrix of which any tile can be computed. Each operation runs
/// over as many elements as stay in the first-level cache. Loads copy only if they must, and what
/// does not vary along the rows or the columns of a tile is computed once.
class Formula {
 public:
  /// How many elements are computed at a time.
  static constexpr std::int64_t kTileSize = 2048;

  Formula(const Expression& expression, Symbols symbols, const MatrixAxes& axes, Form form);

  Extent extent() const { return extent_; }
  std::int64_t element_bytes() const { return code_.operations.back().element_bytes; }
  std::int64_t operation_count() const { return std::ssize(code_.operations); }
  const std::vector<MatrixAccess>& accesses() const { return accesses_; }
  /// Whether some load lies closer together down the columns than along the rows.
  bool transposes() const { return transposes_; }
  /// Whether tiles need many rows: to transpose, or to share indices that all rows compute alike.
  bool favours_tall_tiles() const { return transposes_ || repeats_indices_; }
  /// The access, if the elements are in memory already, and need no conversion.
  const MatrixAccess* as_load() const;

  /// `anchor` holds the tile's lanes of Opcode::anchor, and may be `to` itself.
  void write(const Frame& frame, const Tile& tile, MutableBlock to, const Block& anchor = {}) const;
  /// The tile where it lies, if its rows are contiguous in memory.
  std::optional<Block> view(const Frame& frame, const Tile& tile) const;
  /// The same, or else the tile computed in `scratch`. It is never uniform.
  Block read(const Frame& frame, const Tile& tile, Scratch& scratch) const;

 private:
  Code code_;
  std::vector<MatrixAccess> accesses_;
  Extent extent_{1, 1};
  bool transposes_ = false;
  bool repeats_indices_ = false;
};

}  // namespace roost::cpu
