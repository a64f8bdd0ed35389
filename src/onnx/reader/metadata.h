#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace roost::onnx {

/// What a model says about itself. Nothing that runs it depends on this.
struct Metadata {
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::optional<std::int64_t> version;
  std::map<std::string, std::string> properties;
};

Metadata parse_metadata(std::string_view model);

}  // namespace roost::onnx
