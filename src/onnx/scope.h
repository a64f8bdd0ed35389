#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/definitions.h"
#include "onnx/item.h"

namespace roost::onnx {

class NodeView;

/// What the scopes of one lowering share.
struct Trace {
  Graph& graph;
  /// For each input of the graph, whether it is an earlier segment's work rather than a parameter.
  std::vector<bool> computed;
  /// Two uint64: the Session's entropy, and a count of its draws. Only a segment has them.
  std::optional<Value> seed;
  /// See Model::lower.
  bool pads_on_left = false;
  int random_nodes = 0;
  /// Nodes of the model, and its subgraphs, each as often as it was lowered.
  std::int64_t lowerings = 0;

  std::int64_t size() const { return lowerings + graph.node_count(); }
  /// Raises an Error if the size, with this much more, is past the limit.
  void check_size(std::int64_t more = 0) const;
  bool is_computed(int input) const { return input < std::ssize(computed) && computed[input]; }
};

/// One lowering of a graph, a subgraph or a function's body: what its names stand for.
class Scope {
 public:
  /// Names that the graph does not define are looked up in `outer`. Within a function, `call` is
  /// the node that called it.
  Scope(Trace& trace, const GraphDef& definition, const Scope* outer, const NodeView* call);

  /// Gives a name a value, which hides an initializer of that name. The name must outlive this.
  void bind(std::string_view name, Item item);
  void bind_input(int position, Item item);

  // These raise a Cut at one of this graph's nodes if it needs the host.

  void lower_nodes(std::span<const NodeDef* const> nodes);
  /// Lowers the nodes that the outputs at these positions need, and returns those outputs.
  Items lower(std::span<const int> outputs);
  Items lower_all();
  /// The results of one node whose inputs are bound. Errors do not name the node.
  Items lower_alone(const NodeDef& node);

  Item lookup(const std::string& name) const;
  const GraphDef& definition() const { return definition_; }
  Trace& trace() const { return trace_; }
  Graph& graph() const { return trace_.graph; }
  const NodeView* call() const { return call_; }

 private:
  void lower_node(const NodeDef& node);

  Trace& trace_;
  const GraphDef& definition_;
  const Scope* outer_;
  const NodeView* call_;
  std::unordered_map<std::string_view, Item> items_;
};

/// The nodes that these names depend on, in order.
std::vector<const NodeDef*> needed_nodes(const GraphDef& graph, const Names& wanted);
/// Whether the node is Shape or Size, which read no element.
bool reads_only_shape(const NodeDef& node);
/// Whether no lowering can stand for the node, whatever its inputs are.
bool always_on_host(const NodeView& node);

}  // namespace roost::onnx
