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

/// The same model, where an input that is declared with no axes takes any shape.
Session with_any_shape_for_scalars(const Session& session);

}  // namespace roost::dropin
