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

/// Null for an op that is not supported.
const Signature* find_signature(std::string_view domain, std::string_view op);

/// Raises an Error if the node has an input or an attribute that the signature lacks.
void refuse_unknown(const NodeDef& node, const Signature& known);

}  // namespace roost::onnx
