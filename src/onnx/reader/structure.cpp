#include "onnx/reader/structure.h"

#include <set>

#include "tensor/fail.h"

namespace roost::onnx {
namespace {

// Checks one graph. A subgraph's own names hide those of the graphs around it.
class GraphChecker {
 public:
  GraphChecker(GraphDef& graph, const GraphChecker* outer) : graph_(graph), outer_(outer) {}

  // Returns the names that the graph reads from the graphs around it.
  std::set<std::string> check() {
    define_names();
    std::vector<std::vector<int>> producers;
    producers.reserve(graph_.nodes.size());
    for (NodeDef& node : graph_.nodes) producers.push_back(check_node(node));
    for (const PortDef& output : graph_.outputs) {
      if (!find_producer(output.name)) fail("nothing defines the output \"{}\"", output.name);
    }
    std::vector<NodeDef> sorted;
    for (const int index : sorted_order(producers))
      sorted.push_back(std::move(graph_.nodes[index]));
    graph_.nodes = std::move(sorted);
    return std::move(captures_);
  }

 private:
  static constexpr int kNoNode = -1;

  void define_names() {
    for (const PortDef& input : graph_.inputs) {
      if (input.name.empty()) fail("an input has no name");
      if (!producer_.emplace(input.name, kNoNode).second) {
        fail("two inputs are named \"{}\"", input.name);
      }
    }
    for (const auto& [name, tensor] : graph_.initializers) producer_.emplace(name, kNoNode);
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const NodeDef& node = graph_.nodes[index];
      for (const std::string& name : node.outputs) {
        if (!name.empty() && !producer_.emplace(name, index).second) {
          fail("{}: its output \"{}\" is defined twice", node.label(), name);
        }
      }
    }
  }

  bool sees(std::string_view name) const {
    return producer_.contains(name) || (outer_ != nullptr && outer_->sees(name));
  }

  std::optional<int> find_producer(const std::string& name) {
    if (const auto found = producer_.find(name); found != producer_.end()) return found->second;
    if (!sees(name)) return std::nullopt;
    captures_.insert(name);
    return kNoNode;
  }

  // Returns the nodes of this graph that it reads from.
  std::vector<int> check_node(NodeDef& node) {
    std::set<std::string> captures;
    for (GraphDef* subgraph : subgraphs(node)) {
      // Until IR version 4 a graph lists its initializers as inputs, which no node passes to it.
      std::erase_if(subgraph->inputs, [&](const PortDef& input) {
        return subgraph->initializers.contains(input.name);
      });
      captures.merge(GraphChecker(*subgraph, this).check());
    }
    node.captures.assign(captures.begin(), captures.end());
    std::vector<int> producers;
    for (const Names* names : {&node.inputs, &node.captures}) {
      for (const std::string& name : *names) {
        if (name.empty()) continue;
        const std::optional<int> producer = find_producer(name);
        if (!producer) fail("{}: nothing defines its input \"{}\"", node.label(), name);
        if (*producer != kNoNode) producers.push_back(*producer);
      }
    }
    return producers;
  }

  // A depth-first walk, which leaves a sorted graph as it is. Chains are too long for recursion.
  std::vector<int> sorted_order(std::vector<std::vector<int>>& producers) const {
    enum class Visit : std::uint8_t { not_begun, begun, done };
    std::vector<Visit> visits(producers.size(), Visit::not_begun);
    std::vector<int> order;
    std::vector<int> path;
    const auto enter = [&](int index) {
      if (visits[index] == Visit::begun) {
        fail("{} is part of a cycle: it depends on its own output", graph_.nodes[index].label());
      }
      if (visits[index] == Visit::done) return;
      visits[index] = Visit::begun;
      path.push_back(index);
    };
    for (int root = 0; root < std::ssize(producers); ++root) {
      for (enter(root); !path.empty();) {
        std::vector<int>& waiting = producers[path.back()];
        if (waiting.empty()) {
          visits[path.back()] = Visit::done;
          order.push_back(path.back());
          path.pop_back();
        } else {
          const int next = waiting.back();
          waiting.pop_back();
          enter(next);
        }
      }
    }
    return order;
  }

  GraphDef& graph_;
  const GraphChecker* outer_;
  std::unordered_map<std::string_view, int> producer_;
  std::set<std::string> captures_;
};

}  // namespace

void check_structure(ModelDef& model) {
  if (model.graph.outputs.empty()) fail("its graph has no outputs");
  GraphChecker(model.graph, nullptr).check();
  for (FunctionDef& function : model.functions) {
    try {
      GraphChecker(function.body, nullptr).check();
    } catch (const Error& error) {
      fail("function \"{}\": {}", function.name, error.what());
    }
  }
}

}  // namespace roost::onnx
