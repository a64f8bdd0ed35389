// Sizes for kernels that give each row a team of threads.
#pragma once

#include "backends/gpu/codegen/lanes.h"

namespace roost::gpu {

/// The least power of two that is `wanted` or more, within bounds that are powers of two.
int power_of_two_in(std::int64_t wanted, int low, int high);

/// Of all axes but the last.
Dim row_count(const Dims& shape);

/// How many elements of its first input a step reads at once, along the last axis.
int lanes_along_rows(const Step& step);

/// A thread for each piece of work in a row, up to `most`. A row that may grow gets at least 32.
int team_for(const Dim& pieces, int most);

}  // namespace roost::gpu
