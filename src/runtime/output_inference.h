#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "roost/session.h"

namespace roost {

/// The outputs as declared, with the types, ranks and sizes that the model leaves out and that
/// lowering finds, which reads the weights. `axis_sizes` fixes the inputs' axes of those names.
std::vector<ValueInfo> infer_outputs(const Session& session,
                                     const std::map<std::string, std::int64_t>& axis_sizes);

/// Whether the model leaves out the element type of any output.
bool has_untyped_outputs(const Session& session);

}  // namespace roost
