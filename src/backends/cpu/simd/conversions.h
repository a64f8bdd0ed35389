#pragma once

#include "backends/cpu/block.h"
#include "roost/dtype.h"

namespace roost::cpu::simd {

/// Between 32-bit lanes and float16, bfloat16, bool and the integers of 8 and 16 bits.
Elementwise widening_loop(DType dtype);
Elementwise narrowing_loop(DType dtype);

/// The vectorised cast between two lane types, or null if there is none.
Elementwise cast_loop(DType from, DType to);

/// Copies 4-byte elements from the columns of `from` to the rows of `to`, whose extent is given.
void transpose_words(const Block& from, MutableBlock to, Extent extent);

}  // namespace roost::cpu::simd
