#pragma once

#include "types.cuh"

// Which column of the result row `n` of an interleaved B yields; fragments.cuh says why.
INLINE constexpr int interleaved_column(int n) {
  return n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2;
}
