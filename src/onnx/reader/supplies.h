#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "roost/tensor.h"

namespace roost::onnx {

/// What the caller gives in place of parts of a model.
struct Supplies {
  /// Where external data lies. Empty means beside the model's file.
  std::filesystem::path data_folder;

  // Initializers of the main graph, of the dtypes that it declares. The model keeps these tensors,
  // which are on the CPU, row-major and not borrowed.

  /// One set may serve several models, so a name that this one lacks is no fault.
  std::map<std::string, Tensor> shared;
  /// The model must have each, with that shape.
  std::map<std::string, Tensor> external;

  /// The contents of external data files, by location. They are copied while the model is read.
  std::map<std::string, std::string_view> files;
};

}  // namespace roost::onnx
