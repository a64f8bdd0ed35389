// What a node may be given. A misspelt attribute, or one input too many, would be ignored in
// silence.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "onnx/node_view.h"

namespace roost::onnx {

struct Signature {
  int inputs = 0;
  std::vector<std::string_view> attributes;
  /// Of the attributes that may have only some values, those values.
  std::map<std::string_view, std::vector<std::string_view>> values;
};

/// Null for an op that is not supported.
const Signature* find_signature(std::string_view domain, std::string_view op);

/// A sentence for each input, attribute or value of one that the node has, and that Roost's op
/// lacks. The node must have been resolved to an op.
Names unsupported_parts(const NodeView& view);

}  // namespace roost::onnx
