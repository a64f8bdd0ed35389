#pragma once

#include <string>
#include <string_view>

#include "onnx/definitions.h"
#include "onnx/reader/source.h"

namespace roost::onnx {

struct NamedTensor {
  std::string name;
  StoredTensor stored;
};

/// Decodes a TensorProto that lies in the source's model. Raw and external data stay where the
/// source has them, unless their type is a widened one.
NamedTensor read_tensor(std::string_view message, Source& source);
/// The same for an initializer of the main graph, which the caller may have supplied.
NamedTensor read_initializer(std::string_view message, Source& source);
/// Decodes a SparseTensorProto into its dense form.
NamedTensor read_sparse_tensor(std::string_view message, Source& source);

}  // namespace roost::onnx
