#pragma once

#include "backends/cpu/block.h"
#include "roost/dtype.h"

namespace roost {
enum class Function : std::uint8_t;
}

namespace roost::cpu::simd {

/// The vectorised loop for a function on this lane type, or null if there is none.
Elementwise function_loop(Function function, DType lane);
/// Function::max on int8 or uint8 as memory holds them, of operands that are not uniform.
Elementwise byte_max_loop(DType dtype);

}  // namespace roost::cpu::simd
