#pragma once

#include "graph/ops.h"

namespace roost {

/// What combines two terms of a sum, a mean, a product, a max or a min.
constexpr Function function_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::product: return Function::mul;
    case Reduction::max: return Function::max;
    case Reduction::min: return Function::min;
    default: return Function::add;
  }
}

}  // namespace roost
