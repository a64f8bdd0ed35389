#include "onnx/resolve.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "onnx/limits.h"
#include "onnx/registry.h"
#include "onnx/signatures.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

// The size of a graph once its subgraphs and the functions that it calls are put in place.
struct Extent {
  std::int64_t nodes = 0;
  int depth = 0;
};

std::string fresh_name(std::string name, std::set<std::string>& taken) {
  while (!taken.insert(name).second) name += fmt::format(" {}", taken.size());
  return name;
}

NodeDef first_half(const NodeDef& node, std::set<std::string>& taken) {
  const Measurement& measurement = node.schema->measurement;
  const auto named = std::find_if(node.outputs.begin(), node.outputs.end(),
                                  [](const std::string& name) { return !name.empty(); });
  const std::string result = named != node.outputs.end() ? *named : node.name;
  NodeDef half = node;
  half.name = node.display_name();
  half.schema = measurement.schema;
  half.outputs = {"the count of " + result};
  for (int i = 1; i < measurement.result_count; ++i) {
    half.outputs.push_back(fmt::format("list {} for {}", i, result));
  }
  for (std::string& name : half.outputs) name = fresh_name(name, taken);
  return half;
}

bool is_measured(const NodeDef& node) {
  return node.schema != nullptr && node.schema->measurement.schema != nullptr;
}

std::set<std::string> names_in(const GraphDef& graph) {
  std::set<std::string> names;
  for (const NodeDef& node : graph.nodes) {
    for (const Names* list : {&node.inputs, &node.outputs, &node.captures}) {
      names.insert(list->begin(), list->end());
    }
  }
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const PortDef& port : *ports) names.insert(port.name);
  }
  return names;
}

// Puts the first half of each op that has one in front of it, as a node of its own. Exporters
// repeat NonZero for each use of a mask, and each count is a wait, so equal halves are shared.
void add_measurements(GraphDef& graph) {
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), is_measured)) return;
  std::set<std::string> taken = names_in(graph);
  std::vector<NodeDef> nodes;
  std::map<std::pair<std::string, Names>, Names> shared;
  for (NodeDef& node : graph.nodes) {
    if (is_measured(node)) {
      Names own;
      Names& results = node.attributes.empty() ? shared[{node.op_type, node.inputs}] : own;
      if (results.empty()) results = nodes.emplace_back(first_half(node, taken)).outputs;
      node.inputs.insert(node.inputs.begin(), results.begin(), results.end());
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

// No device gives strings. So such a classifier gives positions, and a node after it looks them up.
void add_label_lookups(GraphDef& graph) {
  const auto has_string_labels = [](const NodeDef& node) {
    const auto labels = node.attributes.find("classlabels_strings");
    if (node.schema == nullptr || !node.op_type.ends_with("Classifier") ||
        labels == node.attributes.end() || node.outputs.empty() || node.outputs[0].empty()) {
      return false;
    }
    const auto* list = std::get_if<Names>(&labels->second);
    return list == nullptr || !list->empty();
  };
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), has_string_labels)) return;
  std::set<std::string> taken = names_in(graph);
  for (NodeDef& node : std::exchange(graph.nodes, {})) {
    NodeDef& added = graph.nodes.emplace_back(std::move(node));
    if (!has_string_labels(added)) continue;
    NodeDef lookup{.name = added.display_name(),
                   .domain = added.domain,
                   .op_type = "LabelEncoder",
                   .inputs = {fresh_name("the positions of " + added.outputs[0], taken)},
                   .outputs = {added.outputs[0]},
                   .attributes = {{"classes_strings", added.attributes.at("classlabels_strings")}},
                   .schema = find_op(kMlDomain, "LabelEncoder"),
                   .opset = 1};
    added.name = lookup.name;
    added.outputs[0] = lookup.inputs[0];
    graph.nodes.push_back(std::move(lookup));
  }
}

// What Roost's ops lack, each with the first node that asks for it.
class Gaps {
 public:
  /// An attribute in a function's body may be its caller's, so each call is followed.
  void find_in(const GraphDef& graph, const NodeView* call) {
    for (const NodeDef& node : graph.nodes) {
      const NodeView view(node, call);
      if (node.function != nullptr) find_in(node.function->body, &view);
      for (const GraphDef* subgraph : subgraphs(node)) find_in(*subgraph, call);
      if (node.schema == nullptr) continue;
      try {
        for (const std::string& part : unsupported_parts(view)) add(node, part);
      } catch (const Error& error) {
        add(node, error.what());
      }
    }
  }

  const Names& sentences() const { return sentences_; }

 private:
  // Every layer of a model has the same gaps, but its own names in quotes.
  void add(const NodeDef& node, const std::string& part) {
    constexpr std::size_t kMostSentences = 32;
    if (sentences_.size() < kMostSentences &&
        seen_.insert(node.op_type + part.substr(0, part.find("(\""))).second) {
      sentences_.push_back(fmt::format("{}: {}", node.label(), part));
    }
  }

  std::set<std::string> seen_;
  Names sentences_;
};

class Resolver {
 public:
  explicit Resolver(ModelDef& model) : model_(model) {
    for (FunctionDef& function : model.functions) {
      const Key key = {function.domain, function.name, function.overload};
      if (!callees_.emplace(key, Callee{&function}).second) {
        fail("two functions are named \"{}\"", function.name);
      }
    }
  }

  void resolve() {
    resolve_graph(model_.graph, model_.opsets, 0);
    Gaps gaps;
    gaps.find_in(model_.graph, nullptr);
    Names sentences = gaps.sentences();
    if (!unsupported_.empty()) {
      sentences.insert(sentences.begin(), fmt::format("it uses ops that are not supported: {}",
                                                      fmt::join(unsupported_, ", ")));
    }
    if (!sentences.empty()) fail("{}", fmt::join(sentences, "; "));
    for (GraphDef* graph : resolved_) {
      add_measurements(*graph);
      add_label_lookups(*graph);
    }
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  struct Callee {
    FunctionDef* function = nullptr;
    bool entered = false;
    std::optional<Extent> extent;
  };

  static void check_depth(int depth) {
    if (depth > kMaxNesting) fail("subgraphs and calls are nested more than {} deep", kMaxNesting);
  }

  Extent resolve_graph(GraphDef& graph, const Opsets& opsets, int depth) {
    check_depth(depth);
    Extent extent = {.nodes = std::ssize(graph.nodes)};
    const auto include = [&](const Extent& inner) {
      extent = {extent.nodes + inner.nodes, std::max(extent.depth, inner.depth + 1)};
      check_depth(depth + extent.depth);
      if (extent.nodes > kMaxNodes) fail("its functions expand to more than {} nodes", kMaxNodes);
    };
    for (NodeDef& node : graph.nodes) {
      const auto callee = callees_.find({node.domain, node.op_type, node.overload});
      if (callee != callees_.end()) {
        node.function = callee->second.function;
        include(resolve_function(callee->second, depth + 1));
      } else {
        find_schema(node, opsets);
      }
      for (GraphDef* subgraph : subgraphs(node)) {
        include(resolve_graph(*subgraph, opsets, depth + 1));
      }
    }
    resolved_.push_back(&graph);
    return extent;
  }

  Extent resolve_function(Callee& callee, int depth) {
    if (callee.extent) return *callee.extent;
    FunctionDef& function = *callee.function;
    if (callee.entered) fail("function \"{}\" calls itself", function.name);
    callee.entered = true;
    function.opsets.insert(model_.opsets.begin(), model_.opsets.end());
    return *(callee.extent = resolve_graph(function.body, function.opsets, depth));
  }

  void find_schema(NodeDef& node, const Opsets& opsets) {
    const std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
    node.schema = find_op(node.domain, node.op_type);
    if (node.schema == nullptr) {
      unsupported_.insert(name);
      return;
    }
    // As in onnxruntime, a domain that is not imported is taken at its newest.
    const auto imported = opsets.find(node.domain);
    const std::int64_t version =
        imported != opsets.end() ? imported->second : newest_opset(node.domain);
    if (version > newest_opset(node.domain)) {
      fail("it imports opset {} of {}, but the newest that is supported is {}", version,
           node.domain.empty() ? "ONNX" : node.domain, newest_opset(node.domain));
    }
    if (version < node.schema->since) {
      unsupported_.insert(fmt::format("{} in opset {} (supported from opset {})", name, version,
                                      node.schema->since));
    }
    node.opset = static_cast<int>(version);
  }

  ModelDef& model_;
  std::map<Key, Callee> callees_;
  std::set<std::string> unsupported_;
  std::vector<GraphDef*> resolved_;
};

}  // namespace

void resolve_ops(ModelDef& model) { Resolver(model).resolve(); }

}  // namespace roost::onnx
