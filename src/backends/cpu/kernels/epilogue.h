#pragma once

#include <vector>

#include "backends/cpu/expression/formula.h"
#include "backends/cpu/simd/finish.h"

namespace roost::cpu {

/// A step's result expression, split into what a Finish can do, and what follows.
struct Epilogue {
  /// Matrices of the anchor's dtype, whose rows are contiguous and evenly spaced.
  std::vector<MatrixAccess> addends;
  Activation activation;
  /// Its anchor is what the activation gives.
  Expression rest;
};

/// For a float32 anchor, or an int32 one, which gets no activation.
Epilogue split_epilogue(const Expression& result, Symbols symbols);

}  // namespace roost::cpu
