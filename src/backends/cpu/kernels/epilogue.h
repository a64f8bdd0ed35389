#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/expression/formula.h"
#include "backends/cpu/simd/finish.h"

namespace roost::cpu {

/// A step's result expression, split into what a Finish can do, and what follows.
struct Epilogue {
  /// Matrices of 32-bit elements, whose rows are contiguous and evenly spaced.
  std::vector<MatrixAccess> addends;
  /// See Finish::scale. It is the same for every row.
  std::optional<MatrixAccess> scale;
  int unscaled_addends = 0;
  Activation activation;
  /// Its anchor is what the activation gives.
  Expression rest;
};

/// For a float32 or an int32 anchor.
Epilogue split_epilogue(const Expression& result, Symbols symbols, bool may_scale);

}  // namespace roost::cpu
