#include "onnx/op_context.h"

#include "onnx/scope.h"

namespace roost::onnx {

OpContext::OpContext(const NodeDef& node, const Scope& scope) : node_(node), scope_(scope) {
  for (const std::string& name : node.inputs) items_.push_back(scope.lookup(name));
}

Graph& OpContext::graph() const { return scope_.graph(); }

const Item& OpContext::item(int index) const {
  static const Item absent;
  return index < input_count() ? items_[index] : absent;
}

std::optional<Value> OpContext::optional_input(int index) const {
  if (item(index).sequence) fail("input {} is a sequence, but must be a tensor", index);
  return item(index).tensor;
}

Value OpContext::input(int index) const {
  const std::optional<Value> value = optional_input(index);
  if (!value) fail("input {} is missing", index);
  return *value;
}

Value OpContext::input(int index, int rank) const {
  const Value value = input(index);
  if (value.rank() != rank) {
    fail("input \"{}\" must have {} axes, but has shape {}", node_.inputs[index], rank,
         to_string(hints(value.shape())));
  }
  return value;
}

Values OpContext::inputs() const {
  Values values = {input(0)};
  for (int i = 1; i < input_count(); ++i) values.push_back(input(i));
  return values;
}

const ElementType& OpContext::input_type(int index) const {
  const ElementType* type = item(index).type;
  return type != nullptr ? *type : element_type(input(index).dtype());
}

bool OpContext::has_output(int index) const {
  return index < output_count() && !node_.outputs[index].empty();
}

const Attribute* OpContext::find(std::string_view name) const {
  if (const auto found = node_.attributes.find(name); found != node_.attributes.end()) {
    const auto* reference = std::get_if<AttributeReference>(&found->second);
    if (reference == nullptr) return &found->second;
    if (scope_.call() == nullptr) fail("attribute \"{}\" is a reference outside a function", name);
    if (const Attribute* given = scope_.call()->find(reference->name)) return given;
  }
  if (node_.function == nullptr) return nullptr;
  const auto fallback = node_.function->defaults.find(name);
  return fallback == node_.function->defaults.end() ? nullptr : &fallback->second;
}

std::int64_t OpContext::attribute(std::string_view name, int fallback) const {
  return has_attribute(name) ? attribute<std::int64_t>(name) : fallback;
}

float OpContext::attribute(std::string_view name, float fallback) const {
  return has_attribute(name) ? attribute<float>(name) : fallback;
}

std::string_view OpContext::attribute(std::string_view name, const char* fallback) const {
  return has_attribute(name) ? std::string_view(attribute<std::string>(name)) : fallback;
}

Ints OpContext::attribute(std::string_view name, Ints fallback) const {
  if (has_attribute(name)) return attribute<Ints>(name);
  return fallback;
}

bool OpContext::flag(std::string_view name, bool fallback) const {
  const std::int64_t value = attribute(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail("attribute \"{}\" must be 0 or 1, but is {}", name, value);
  return value == 1;
}

std::int64_t OpContext::count(std::string_view name) const {
  const std::int64_t value = attribute<std::int64_t>(name);
  if (value < 1) fail("attribute \"{}\" must be at least 1, but is {}", name, value);
  return value;
}

Dims OpContext::moved_list(std::string_view name, int index, int since) const {
  if (opset() < since) return to_dims(attribute(name, Ints()));
  return has_input(index) ? fixed_dims(input(index)) : Dims();
}

Items OpContext::lower_subgraph(std::string_view name, const Items& arguments) const {
  // Only the node's own subgraphs have had their captures checked against its scope.
  const GraphDef& definition = *attribute<std::shared_ptr<GraphDef>>(name);
  if (std::holds_alternative<AttributeReference>(node_.attributes.find(name)->second)) {
    fail("a subgraph cannot be passed to a function as attribute \"{}\"", name);
  }
  if (definition.inputs.size() != arguments.size()) {
    fail("\"{}\" takes {} inputs, but is given {}", name, definition.inputs.size(),
         arguments.size());
  }
  Scope inner(graph(), definition, &scope_, scope_.call());
  for (int i = 0; i < std::ssize(arguments); ++i) inner.bind_input(i, arguments[i]);
  return inner.lower_all();
}

}  // namespace roost::onnx
