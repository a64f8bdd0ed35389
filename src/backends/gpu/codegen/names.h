// Words that the dialects share.
#pragma once

#include <string_view>

#include "graph/ops.h"

namespace roost::gpu {

/// Such as "f16". Raises an Error for a dtype that no kernel computes on.
std::string_view short_name(DType dtype);

/// C's operator for the function; empty if it has none that is right for every operand.
std::string_view infix_of(Function function);

}  // namespace roost::gpu
