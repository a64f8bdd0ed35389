#include "onnx/definitions.h"

#include <fmt/core.h>

namespace roost::onnx {

const std::string& NodeDef::display_name() const {
  return name.empty() && !outputs.empty() ? outputs.front() : name;
}

std::string NodeDef::label() const {
  return fmt::format("node \"{}\" ({})", display_name(), op_type);
}

std::vector<GraphDef*> subgraphs(const NodeDef& node) {
  std::vector<GraphDef*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<GraphDef>>(&attribute)) {
      graphs.push_back(graph->get());
    }
  }
  return graphs;
}

}  // namespace roost::onnx
