#pragma once

#include "backends/cpu/block.h"
#include "roost/dtype.h"

namespace roost::cpu {

/// From elements as memory holds them to their lane type, which must differ.
Elementwise widening_loop(DType dtype);
/// The way back, which rounds floats and wraps integers.
Elementwise narrowing_loop(DType dtype);

/// Function::cast from the lanes of `from`, to the lanes of `to`.
Elementwise cast_loop(DType from, DType to);
/// From float64 to the elements of a narrow float. Going through float32 would round twice.
Elementwise float64_narrowing_loop(DType to);

}  // namespace roost::cpu
