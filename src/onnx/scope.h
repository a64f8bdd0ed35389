#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/definitions.h"
#include "onnx/item.h"

namespace roost::onnx {

class OpContext;

/// One lowering of a graph, a subgraph or a function's body: what its names stand for.
class Scope {
 public:
  /// Names that the graph does not define are looked up in `outer`. Within a function, `call` is
  /// the node that called it.
  Scope(Graph& graph, const GraphDef& definition, const Scope* outer, const OpContext* call);

  /// Gives the graph's input at this position a value, which hides an initializer of that name.
  void bind_input(int position, Item item);
  /// Lowers the nodes that the outputs at these positions need, and returns those outputs.
  Items lower(std::span<const int> outputs);
  Items lower_all();

  Item lookup(const std::string& name) const;
  Graph& graph() const { return graph_; }
  const OpContext* call() const { return call_; }

 private:
  std::vector<const NodeDef*> needed_nodes(std::span<const int> outputs) const;
  void lower_node(const NodeDef& node);

  Graph& graph_;
  const GraphDef& definition_;
  const Scope* outer_;
  const OpContext* call_;
  std::unordered_map<std::string_view, Item> items_;
};

}  // namespace roost::onnx
