#include "runtime/segments/outline.h"

#include <algorithm>
#include <set>

#include "onnx/registry.h"
#include "onnx/scope.h"

namespace roost::segments {
namespace {

onnx::Names behind_identities(const onnx::GraphDef& graph, onnx::Names names) {
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->schema != nullptr && node->op_type == "Identity" && node->inputs.size() == 1 &&
        node->outputs.size() == 1) {
      std::replace(names.begin(), names.end(), node->outputs[0], node->inputs[0]);
    }
  }
  return names;
}

}  // namespace

Outline::Outline(const onnx::GraphDef& graph, onnx::Names inputs, const onnx::Names& outputs,
                 const Outline* outer, const onnx::NodeView* call)
    : graph_(graph),
      outer_(outer),
      call_(call),
      inputs_(std::move(inputs)),
      outputs_(behind_identities(graph, outputs)),
      nodes_(needed_nodes(graph, outputs_)) {
  for (const std::string& name : inputs_) producers_.emplace(name, -1);
  for (int position = 0; position < size(); ++position) {
    repeatable_.push_back(find_repeatable(*nodes_[position]));
    for (const std::string& name : nodes_[position]->outputs) {
      if (!name.empty()) producers_.emplace(name, position);
    }
  }
  find_last_uses();
}

bool Outline::find_repeatable(const onnx::NodeDef& node) const {
  if (reads_only_shape(node)) return true;
  if (node.schema == nullptr || node.schema->random || !subgraphs(node).empty() ||
      onnx::always_on_host({node, call_})) {
    return false;
  }
  return std::all_of(node.inputs.begin(), node.inputs.end(),
                     [&](const std::string& name) { return name.empty() || is_repeatable(name); });
}

void Outline::find_last_uses() {
  for (const std::string& name : outputs_) last_uses_[name] = size();
  for (int position = size() - 1; position >= 0; --position) {
    const onnx::NodeDef& node = *nodes_[position];
    int use = position;
    if (repeatable_[position]) {
      for (const std::string& name : node.outputs) {
        if (!name.empty()) use = std::max(use, last_uses_[name]);
      }
    }
    for (const onnx::Names* names : {&node.inputs, &node.captures}) {
      for (const std::string& name : *names) last_uses_[name] = std::max(last_uses_[name], use);
    }
  }
}

bool Outline::defines(const std::string& name) const {
  return producers_.contains(name) || graph_.initializers.contains(name);
}

bool Outline::is_repeatable(const std::string& name) const {
  if (const auto found = producers_.find(name); found != producers_.end()) {
    return found->second >= 0 && repeatable_[found->second];
  }
  if (const auto found = graph_.initializers.find(name); found != graph_.initializers.end()) {
    return found->second.type->dtype != DType::string;
  }
  return outer_ != nullptr && outer_->is_repeatable(name);
}

bool Outline::lives_at(std::string_view name, int position) const {
  const auto found = last_uses_.find(name);
  return !name.empty() && found != last_uses_.end() && found->second >= position;
}

onnx::Names Outline::results_of(int begin, int end) const {
  onnx::Names results;
  for (int position = begin; position < end; ++position) {
    if (repeatable_[position]) continue;
    for (const std::string& name : nodes_[position]->outputs) {
      if (lives_at(name, end)) results.push_back(name);
    }
  }
  return results;
}

std::vector<Outline::Part> Outline::parts_for(onnx::Names wanted, int begin, int end) const {
  std::set<int> positions;
  std::set<std::string_view> missing;
  for (std::vector<std::string_view> pending(wanted.begin(), wanted.end()); !pending.empty();) {
    const std::string_view name = pending.back();
    pending.pop_back();
    const auto producer = producers_.find(name);
    const int position = producer == producers_.end() ? -1 : producer->second;
    if (position < 0 || position >= end || (position < begin && !repeatable_[position])) {
      if (!name.empty()) missing.insert(name);
    } else if (positions.insert(position).second) {
      const onnx::NodeDef& node = *nodes_[position];
      pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
      pending.insert(pending.end(), node.captures.begin(), node.captures.end());
    }
  }
  Part part{this};
  for (const int position : positions) part.nodes.push_back(nodes_[position]);

  onnx::Names captured;
  for (const std::string_view name : missing) {
    if (producers_.contains(name)) {
      part.reads.emplace_back(name);
    } else if (!defines(std::string(name))) {
      captured.emplace_back(name);
    }
  }
  std::vector<Part> parts;
  if (outer_ != nullptr && !captured.empty()) {
    parts = outer_->parts_for(std::move(captured), outer_->size(), outer_->size());
  }
  parts.insert(parts.begin(), std::move(part));
  return parts;
}

}  // namespace roost::segments
