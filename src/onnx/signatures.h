// What a node may be given. A misspelt attribute, or one input too many, would be ignored in
// silence.
#pragma once

#include <string_view>
#include <vector>

#include "onnx/definitions.h"

namespace roost::onnx {

struct Signature {
  int inputs = 0;
  std::vector<std::string_view> attributes;
};

/// All that some opset allows an op of ONNX's default domain. Null for any other name.
const Signature* standard_signature(std::string_view op);

/// Raises an Error if the node has an input or an attribute that the signature lacks.
void refuse_unknown(const NodeDef& node, const Signature& known);

}  // namespace roost::onnx
