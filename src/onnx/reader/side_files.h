// The files that come with a model: its external data, and tensors to feed it.
#pragma once

#include <filesystem>

#include "onnx/reader/tensors.h"

namespace roost::onnx {

/// Reads a model, and calls `visit` with each of its external data files just before it is opened.
/// A location that lies outside the model's folder raises an Error, and is not visited.
void visit_external_files(const std::filesystem::path& model, Source::Visitor visit);

/// Reads a file that holds one TensorProto.
NamedTensor read_tensor_file(const std::filesystem::path& path);

}  // namespace roost::onnx
