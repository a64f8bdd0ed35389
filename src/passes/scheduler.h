#pragma once

#include "graph/backend.h"
#include "passes/origins.h"

namespace roost {

/// Fuses the graph, and writes it out as steps over slots.
Schedule make_schedule(Values outputs, const Backend& backend, bool fuse,
                       const MergedOrigins& merged);

}  // namespace roost
