#include "onnx/scope.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "graph/undecided.h"
#include "onnx/cut.h"
#include "onnx/decisions.h"
#include "onnx/limits.h"
#include "onnx/op_context.h"
#include "onnx/read_ahead.h"
#include "onnx/registry.h"

namespace roost::onnx {
namespace {

Results call_function(const FunctionDef& function, const OpContext& call) {
  const int parameters = static_cast<int>(function.body.inputs.size());
  if (call.input_count() > parameters) {
    fail("it has {} inputs, but the function takes {}", call.input_count(), parameters);
  }
  Scope body(call.scope().trace(), function.body, nullptr, &call);
  for (int i = 0; i < parameters; ++i) body.bind_input(i, call.item(i));
  return body.lower_all();
}

Results lower_op(OpContext& op) {
  const NodeDef& node = op.node();
  for (int i = 0; i < op.input_count(); ++i) {
    if (op.item(i).on_host && !reads_only_shape(node)) throw Cut();
  }
  if (node.function != nullptr) return call_function(*node.function, op);
  // Each try makes one more input a constant.
  for (;;) {
    try {
      return node.schema->lower(op);
    } catch (const Undecided& undecided) {
      decide(op, undecided.value);
    }
  }
}

// An op that takes a widened type either names the type of its result, or only moves elements.
void inherit_widened_type(const Item& input, Item& output) {
  if (output.type == nullptr && output.tensor && input.tensor &&
      output.tensor->dtype() == input.tensor->dtype()) {
    output.type = input.type;
  }
}

template <class Work>
void blaming(const NodeDef* node, const Work& work) {
  try {
    work();
  } catch (const Cut& cut) {
    // A cut inside a subgraph or a function is made by running that on the host.
    throw cut.node == node ? cut : Cut(node);
  } catch (const Error& error) {
    fail("{}: {}", node->label(), error.what());
  }
}

}  // namespace

bool reads_only_shape(const NodeDef& node) {
  return node.schema != nullptr && (node.op_type == "Shape" || node.op_type == "Size");
}

bool always_on_host(const NodeView& node) {
  const OpSchema* schema = node.node().schema;
  if (schema == nullptr) return false;
  return schema->lower == nullptr || (schema->needs_host != nullptr && schema->needs_host(node));
}

void Trace::check_size(std::int64_t more) const {
  if (size() + more > kMaxLoweredNodes) fail("it unrolls to over {} nodes", kMaxLoweredNodes);
}

Scope::Scope(Trace& trace, const GraphDef& definition, const Scope* outer, const NodeView* call)
    : trace_(trace), definition_(definition), outer_(outer), call_(call) {}

void Scope::bind(std::string_view name, Item item) { items_[name] = std::move(item); }

void Scope::bind_input(int position, Item item) {
  bind(definition_.inputs.at(position).name, std::move(item));
}

Item Scope::lookup(const std::string& name) const {
  if (name.empty()) return {};
  if (const auto found = items_.find(name); found != items_.end()) return found->second;
  if (const auto found = definition_.initializers.find(name);
      found != definition_.initializers.end()) {
    const Tensor tensor = found->second.load();
    if (tensor.dtype() != DType::string) return {constant(graph(), tensor), *found->second.type};
    Item strings = broadcast_to(dim_value(graph(), 0), to_dims(tensor.shape()));
    strings.on_host = true;
    return strings;
  }
  if (outer_ == nullptr) fail("\"{}\" has no value", name);
  return outer_->lookup(name);
}

std::vector<const NodeDef*> needed_nodes(const GraphDef& graph, const Names& wanted) {
  std::unordered_set<std::string_view> names(wanted.begin(), wanted.end());
  const auto is_needed = [&](const std::string& name) {
    return !name.empty() && names.contains(name);
  };
  std::vector<const NodeDef*> nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_needed)) continue;
    nodes.push_back(&*node);
    names.insert(node->inputs.begin(), node->inputs.end());
    names.insert(node->captures.begin(), node->captures.end());
  }
  std::reverse(nodes.begin(), nodes.end());
  return nodes;
}

Items Scope::lower_alone(const NodeDef& node) {
  ++trace_.lowerings;
  trace_.check_size();
  graph().begin_origin(node.display_name());
  OpContext op(node, *this);
  Items results = lower_op(op).items;
  if (node.function != nullptr) return results;
  for (Item& result : results) inherit_widened_type(op.item(0), result);
  return results;
}

void Scope::lower_node(const NodeDef& node) {
  Items results = lower_alone(node);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) {
      fail("it lists {} outputs, but gives {}", node.outputs.size(), results.size());
    }
    Item& result = results[i];
    if (result.on_host) throw Cut();
    if (result.tensor && result.tensor->dtype() == DType::string) fail("it cannot give strings");
    if (result.tensor) check_result_rank(result.tensor->rank());
    items_[node.outputs[i]] = std::move(result);
  }
}

void Scope::lower_nodes(std::span<const NodeDef* const> nodes) {
  std::vector<const StoredTensor*> weights;
  for (const NodeDef* node : nodes) {
    // Before the nodes ahead of it, such as a forest, are lowered for nothing.
    blaming(node, [&] {
      if (always_on_host({*node, call_})) throw Cut();
    });
    for (const std::string& name : node->inputs) {
      const auto found = definition_.initializers.find(name);
      if (found != definition_.initializers.end() && !items_.contains(name)) {
        weights.push_back(&found->second);
      }
    }
  }
  ReadAhead ahead(std::move(weights));
  for (const NodeDef* node : nodes) {
    ahead.start_if_slow();
    blaming(node, [&] { lower_node(*node); });
  }
}

Items Scope::lower(std::span<const int> outputs) {
  Names names;
  for (const int position : outputs) names.push_back(definition_.outputs.at(position).name);
  lower_nodes(needed_nodes(definition_, names));
  Items items;
  for (const std::string& name : names) items.push_back(lookup(name));
  return items;
}

Items Scope::lower_all() {
  ++trace_.lowerings;
  std::vector<int> outputs(definition_.outputs.size());
  std::iota(outputs.begin(), outputs.end(), 0);
  return lower(outputs);
}

}  // namespace roost::onnx
