#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/build.h"
#include "onnx/item.h"
#include "onnx/node_view.h"
#include "tensor/fail.h"

namespace roost::onnx {

class Scope;

/// A node as its lowering sees it. Whatever is missing or of the wrong kind raises an Error.
class OpContext : public NodeView {
 public:
  OpContext(const NodeDef& node, const Scope& scope);

  Graph& graph() const;
  Guards& guards() const { return graph().guards(); }

  int input_count() const { return static_cast<int>(items_.size()); }
  bool has_input(int index) const { return item(index).present(); }
  const Item& item(int index) const;
  Value input(int index) const;
  /// The input, which must have this many axes.
  Value input(int index, int rank) const;
  std::optional<Value> optional_input(int index) const;
  /// All of them, and at least one.
  Values inputs() const;
  const ElementType& input_type(int index) const;
  void replace_input(int index, Value value) { items_.at(index).tensor = value; }
  const Scope& scope() const { return scope_; }

  /// The "axis" attribute, as an index in [0, rank).
  int axis(int fallback, int rank) const { return checked_axis(attribute("axis", fallback), rank); }
  /// A list that was an attribute until it became this input in opset `since`. Empty if absent.
  Dims moved_list(std::string_view name, int index, int since) const;

  /// The outputs of a subgraph attribute, which sees the values around this node.
  Items lower_subgraph(std::string_view name, const Items& arguments) const;

 private:
  const Scope& scope_;
  Items items_;
};

}  // namespace roost::onnx
