#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/node_view.h"

namespace roost::segments {

/// The nodes of a graph in the order in which they run, and how long each name lives.
///
/// A node is *repeatable* if it follows from constants and shapes. Each segment that needs such a
/// node lowers it again, so weights stay constants and sizes stay symbols across a cut.
class Outline {
 public:
  /// The part of one graph that a segment lowers.
  struct Part {
    const Outline* outline = nullptr;
    std::vector<const onnx::NodeDef*> nodes;
    /// The values that it takes from earlier segments, or from the graph's inputs.
    onnx::Names reads;
  };

  /// `outer` is the graph around a subgraph, and `call` the node that called a function.
  Outline(const onnx::GraphDef& graph, onnx::Names inputs, const onnx::Names& outputs,
          const Outline* outer, const onnx::NodeView* call);

  const onnx::GraphDef& graph() const { return graph_; }
  const onnx::NodeView* call() const { return call_; }
  const onnx::Names& inputs() const { return inputs_; }
  /// Identity nodes are looked through.
  const onnx::Names& outputs() const { return outputs_; }
  const std::vector<const onnx::NodeDef*>& nodes() const { return nodes_; }
  int size() const { return static_cast<int>(nodes_.size()); }

  bool defines(const std::string& name) const;
  bool is_repeatable(const std::string& name) const;
  /// The same name, in memory that lives as long as this does.
  std::string_view lasting(std::string_view name) const { return producers_.find(name)->first; }
  /// Whether a node at or after this position, or an output, needs the name.
  bool lives_at(std::string_view name, int position) const;

  /// What nodes [begin, end) must hand on.
  onnx::Names results_of(int begin, int end) const;
  /// What computes `wanted` from nodes [begin, end) and repeatable ones, in this graph and then in
  /// each of those around it.
  std::vector<Part> parts_for(onnx::Names wanted, int begin, int end) const;

 private:
  bool find_repeatable(const onnx::NodeDef& node) const;
  void find_last_uses();

  const onnx::GraphDef& graph_;
  const Outline* outer_;
  const onnx::NodeView* call_;
  onnx::Names inputs_;
  onnx::Names outputs_;
  std::vector<const onnx::NodeDef*> nodes_;
  std::vector<bool> repeatable_;
  /// The position of the node that makes each name; -1 for an input.
  std::unordered_map<std::string_view, int> producers_;
  std::unordered_map<std::string_view, int> last_uses_;
};

}  // namespace roost::segments
