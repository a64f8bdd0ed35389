// What a plan's kernels take for granted about its symbols. Each assumption becomes a guard.
#pragma once

#include "graph/guards.h"
#include "graph/schedule.h"

namespace roost::gpu {

/// Whether some position may not fit in 32 bits, with room for a tile's overhang. Attention's
/// bias counts only if `counts_bias`: shaders never count through a whole one.
bool needs_wide_indices(const Schedule& schedule, Guards& guards, bool counts_bias);

/// Whether the work is large enough to be worth kernels that assume more.
bool is_large(const Schedule& schedule, Guards& guards);

/// A spelling of each symbol that shows the power of two by which its hint divides, so that
/// kernels can use vectors.
Dims assume_alignment(Guards& guards);

/// Whether any of these symbols has a part in the dim.
bool depends_on(const Dim& dim, const std::vector<int>& symbols);

}  // namespace roost::gpu
