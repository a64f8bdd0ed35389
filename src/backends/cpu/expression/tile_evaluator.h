#pragma once

#include <optional>
#include <span>

#include "backends/cpu/expression/formula.h"

namespace roost::cpu {

/// The tile where it lies, if a Block can describe it.
std::optional<Block> view_tile(const MatrixAccess& access, const Frame& frame, const Tile& tile,
                               std::int64_t element_bytes);

/// Runs a Formula's operations, in the calling thread's scratch memory.
class TileEvaluator {
 public:
  TileEvaluator(const Code& code, std::span<const MatrixAccess> accesses, const Frame& frame);

  /// The tile has at most Formula::kTileSize elements, unless there is only one operation.
  void run(const Tile& tile, MutableBlock to, const Block& anchor);

 private:
  void run_row(const Tile& tile, MutableBlock to, const Block& anchor);
  /// The result, if it exists without being computed.
  std::optional<Block> find(const Operation& operation, const Tile& tile,
                            const Block& anchor) const;
  /// The tile, less the rows or columns along which the result cannot vary.
  Extent varying_extent(const Operation& operation, const Tile& tile) const;
  void compute(const Operation& operation, const Tile& tile, MutableBlock to) const;
  void run_loop(const Operation& operation, Extent extent, MutableBlock to) const;

  std::span<const Operation> operations_;
  std::span<const MatrixAccess> accesses_;
  const Frame& frame_;
  std::byte* scratch_;
  Block* results_;
};

}  // namespace roost::cpu
