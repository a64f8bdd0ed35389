#pragma once

#include <vector>

#include "roost/session.h"

namespace roost::capi {

/// A copy on the CPU, in the order of the keys. Callers of onnxruntime count on that order.
Maps sorted(const Maps& maps);

/// Single sorted maps as one sequence. They must have the same keys.
Maps stacked(const std::vector<Maps>& maps);

}  // namespace roost::capi
