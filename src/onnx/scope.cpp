#include "onnx/scope.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "onnx/limits.h"
#include "onnx/op_context.h"
#include "onnx/registry.h"

namespace roost::onnx {
namespace {

Results call_function(const FunctionDef& function, const OpContext& call) {
  const int parameters = static_cast<int>(function.body.inputs.size());
  if (call.input_count() > parameters) {
    fail("it has {} inputs, but the function takes {}", call.input_count(), parameters);
  }
  Scope body(call.graph(), function.body, nullptr, &call);
  for (int i = 0; i < parameters; ++i) body.bind_input(i, call.item(i));
  return body.lower_all();
}

// An op that takes a widened type either names the type of its result, or only moves elements.
void inherit_widened_type(const Item& input, Item& output) {
  if (output.type == nullptr && output.tensor && input.tensor &&
      output.tensor->dtype() == input.tensor->dtype()) {
    output.type = input.type;
  }
}

}  // namespace

Scope::Scope(Graph& graph, const GraphDef& definition, const Scope* outer, const OpContext* call)
    : graph_(graph), definition_(definition), outer_(outer), call_(call) {}

void Scope::bind_input(int position, Item item) {
  items_[definition_.inputs.at(position).name] = std::move(item);
}

Item Scope::lookup(const std::string& name) const {
  if (name.empty()) return {};
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (const auto found = definition_.initializers.find(name);
      found != definition_.initializers.end()) {
    return {constant(graph_, found->second.tensor), *found->second.type};
  }
  if (outer_ == nullptr) fail("\"{}\" has no value", name);
  return outer_->lookup(name);
}

std::vector<const NodeDef*> Scope::needed_nodes(std::span<const int> outputs) const {
  std::unordered_set<std::string_view> names;
  for (const int position : outputs) names.insert(definition_.outputs.at(position).name);
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && names.contains(name);
  };
  std::vector<const NodeDef*> nodes;
  for (auto node = definition_.nodes.rbegin(); node != definition_.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    nodes.push_back(&*node);
    names.insert(node->inputs.begin(), node->inputs.end());
    names.insert(node->captures.begin(), node->captures.end());
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

void Scope::lower_node(const NodeDef& node) {
  graph_.begin_origin(node.display_name());
  OpContext op(node, *this);
  Items results =
      (node.function != nullptr ? call_function(*node.function, op) : node.schema->lower(op)).items;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) {
      fail("it lists {} outputs, but gives {}", node.outputs.size(), results.size());
    }
    Item& result = results[i];
    if (result.tensor && result.tensor->rank() > kMaxRank) {
      fail("its result has {} axes; the limit is {}", result.tensor->rank(), kMaxRank);
    }
    if (node.function == nullptr) inherit_widened_type(op.item(0), result);
    items_[node.outputs[i]] = std::move(result);
  }
}

Items Scope::lower(std::span<const int> outputs) {
  for (const NodeDef* node : needed_nodes(outputs)) {
    try {
      lower_node(*node);
    } catch (const Error& error) {
      fail("{}: {}", node->label(), error.what());
    }
  }
  Items items;
  for (const int position : outputs) items.push_back(lookup(definition_.outputs[position].name));
  return items;
}

Items Scope::lower_all() {
  std::vector<int> outputs(definition_.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return lower(outputs);
}

}  // namespace roost::onnx
