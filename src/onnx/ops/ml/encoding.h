// The table of a LabelEncoder or a CategoryMapper, which a device looks up, or else the host.
#pragma once

#include <cstdint>
#include <vector>

#include "onnx/node_view.h"

namespace roost::onnx {

struct Encoding {
  /// Of equal keys, the last counts.
  Tensor keys;
  /// One for each key, and then the default.
  Tensor values;
};

/// Some of these ops go either way, so the input's dtype says which.
Encoding encoding_of(const NodeView& node, DType input);
/// Whether its keys or its values are strings.
bool encodes_strings(const NodeView& node);

/// Of a list of integers, floats or strings, on the host. It is empty if the attribute is absent.
Tensor list_tensor(const NodeView& node, std::string_view name, DType dtype);

/// An integer for each number of a host tensor. They are equal where the numbers are, or are NaN.
std::vector<std::int64_t> lookup_keys(const Tensor& numbers);
constexpr std::int64_t kKeyOfNan = INT64_MAX;

}  // namespace roost::onnx
