#include "onnx/node_view.h"

namespace roost::onnx {

bool NodeView::has_output(int index) const {
  return index < output_count() && !node_.outputs[index].empty();
}

const Attribute* NodeView::find(std::string_view name) const {
  if (const auto found = node_.attributes.find(name); found != node_.attributes.end()) {
    const auto* reference = std::get_if<AttributeReference>(&found->second);
    if (reference == nullptr) return &found->second;
    if (call_ == nullptr) fail("attribute \"{}\" is a reference outside a function", name);
    if (const Attribute* given = call_->find(reference->name)) return given;
  }
  if (node_.function == nullptr) return nullptr;
  const auto fallback = node_.function->defaults.find(name);
  return fallback == node_.function->defaults.end() ? nullptr : &fallback->second;
}

std::int64_t NodeView::attribute(std::string_view name, int fallback) const {
  return has_attribute(name) ? attribute<std::int64_t>(name) : fallback;
}

float NodeView::attribute(std::string_view name, float fallback) const {
  return has_attribute(name) ? attribute<float>(name) : fallback;
}

std::string_view NodeView::attribute(std::string_view name, const char* fallback) const {
  return has_attribute(name) ? std::string_view(attribute<std::string>(name)) : fallback;
}

Ints NodeView::attribute(std::string_view name, Ints fallback) const {
  if (has_attribute(name)) return attribute<Ints>(name);
  return fallback;
}

bool NodeView::flag(std::string_view name, bool fallback) const {
  const std::int64_t value = attribute(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail("attribute \"{}\" must be 0 or 1, but is {}", name, value);
  return value == 1;
}

std::int64_t NodeView::count(std::string_view name) const {
  const std::int64_t value = attribute<std::int64_t>(name);
  if (value < 1) fail("attribute \"{}\" must be at least 1, but is {}", name, value);
  return value;
}

const GraphDef& NodeView::subgraph(std::string_view name, std::size_t input_count) const {
  // Only the node's own subgraphs have had their captures checked against its scope.
  const GraphDef& definition = *attribute<std::shared_ptr<GraphDef>>(name);
  if (std::holds_alternative<AttributeReference>(node_.attributes.find(name)->second)) {
    fail("a subgraph cannot be passed to a function as attribute \"{}\"", name);
  }
  if (definition.inputs.size() != input_count) {
    fail("\"{}\" takes {} inputs, but is given {}", name, definition.inputs.size(), input_count);
  }
  return definition;
}

}  // namespace roost::onnx
