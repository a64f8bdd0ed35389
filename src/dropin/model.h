// What onnxruntime's interface asks of a model, and Roost's own does not.
#pragma once

#include <vector>

#include "onnx/reader/metadata.h"
#include "roost/session.h"

namespace roost::dropin {

using Metadata = onnx::Metadata;

Metadata metadata(const Session& session);

/// The initializers that a feed may override.
const std::vector<ValueInfo>& overridable_inputs(const Session& session);

}  // namespace roost::dropin
