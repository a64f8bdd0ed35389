#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/simd/finish.h"

namespace roost::cpu {

/// Takes tiles of an op's result through the step's result expression, into the output slot.
class Result {
 public:
  /// The last axis counts columns.
  static Result by_rows(const StepBinding& binding);
  /// All the elements are one row.
  static Result flat(const StepBinding& binding);
  /// As by_rows, for a kernel that applies `finish` itself before it calls `store`.
  static Result after_finish(const StepBinding& binding);

  /// Whether the op's result is stored as it is, in evenly spaced and contiguous rows.
  bool is_plain() const { return is_plain_ && is_direct_; }
  /// Where the tile lies, if the result is plain.
  MutableBlock output(const Frame& frame, const Tile& tile) const;
  /// Where to compute the tile's lanes: in the output if they fit there, and else in `scratch`.
  MutableBlock staging(const Frame& frame, const Tile& tile, Scratch& scratch) const;
  /// Whether a kernel's own last steps touch rows of a tensor, and not only of its scratch.
  bool finishes_in_memory() const;
  /// Adds the first few operations of the expression, for this tile.
  void extend(Finish& finish, const Frame& frame, const Tile& tile) const;
  void store(const Frame& frame, const Tile& tile, const Block& lanes) const;

 private:
  Result(const StepBinding& binding, const Expression& expression, const MatrixAxes& axes);

  bool stages_in_output() const { return is_direct_ && lane_bytes_ == formula_.element_bytes(); }
  void scatter(const Frame& frame, const Tile& tile, const Block& stored) const;

  Formula formula_;
  MatrixAccess destination_;
  /// Whether the destination is a Block.
  bool is_direct_;
  std::int64_t lane_bytes_;
  bool is_plain_;
  std::vector<MatrixAccess> addends_;
  std::optional<MatrixAccess> scale_;
  int unscaled_addends_ = 0;
  Activation activation_;
};

}  // namespace roost::cpu
