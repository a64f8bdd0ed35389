#include "onnx/op_context.h"

#include "onnx/scope.h"

namespace roost::onnx {

OpContext::OpContext(const NodeDef& node, const Scope& scope)
    : NodeView(node, scope.call()), scope_(scope) {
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
    fail("input \"{}\" must have {} axes, but has shape {}", node().inputs[index], rank,
         shape_text(value));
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

Dims OpContext::moved_list(std::string_view name, int index, int since) const {
  if (opset() < since ? has_input(index) : has_attribute(name)) {
    fail("in opset {}, \"{}\" must be {}", opset(), name,
         opset() < since ? "an attribute, and not an input" : "an input, and not an attribute");
  }
  if (opset() < since) return to_dims(attribute(name, Ints()));
  return has_input(index) ? fixed_dims(input(index)) : Dims();
}

Items OpContext::lower_subgraph(std::string_view name, const Items& arguments) const {
  Scope inner(scope_.trace(), subgraph(name, arguments.size()), &scope_, scope_.call());
  for (int i = 0; i < std::ssize(arguments); ++i) inner.bind_input(i, arguments[i]);
  return inner.lower_all();
}

}  // namespace roost::onnx
