#pragma once

#include <optional>
#include <string_view>

namespace roost::onnx {

bool is_lfs_pointer(std::string_view file);

/// "an HTML page ...", for the files that people mistake for a model. No ONNX model matches.
std::optional<std::string_view> describe_other_format(std::string_view file);

}  // namespace roost::onnx
