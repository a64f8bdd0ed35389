#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/build.h"
#include "onnx/definitions.h"
#include "onnx/item.h"
#include "tensor/fail.h"

namespace roost::onnx {

class Scope;

/// A node as its lowering sees it. Whatever is missing or of the wrong kind raises an Error.
class OpContext {
 public:
  OpContext(const NodeDef& node, const Scope& scope);

  Graph& graph() const;
  Guards& guards() const { return graph().guards(); }
  /// The version of the node's domain that the model imports.
  int opset() const { return node_.opset; }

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

  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has_output(int index) const;

  bool has_attribute(std::string_view name) const { return find(name) != nullptr; }
  /// `Kind` is one of the kinds of Attribute.
  template <class Kind>
  const Kind& attribute(std::string_view name) const {
    const Attribute* found = find(name);
    if (found == nullptr) fail("attribute \"{}\" is missing", name);
    if (!std::holds_alternative<Kind>(*found)) fail("attribute \"{}\" has the wrong type", name);
    return std::get<Kind>(*found);
  }
  std::int64_t attribute(std::string_view name, int fallback) const;
  float attribute(std::string_view name, float fallback) const;
  std::string_view attribute(std::string_view name, const char* fallback) const;
  Ints attribute(std::string_view name, Ints fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  /// A required integer of at least 1.
  std::int64_t count(std::string_view name) const;
  /// The "axis" attribute, as an index in [0, rank).
  int axis(int fallback, int rank) const { return checked_axis(attribute("axis", fallback), rank); }

  /// What a string attribute selects. The first option is the default.
  template <class Meaning>
  Meaning choice(std::string_view name,
                 std::initializer_list<std::pair<const char*, Meaning>> options) const {
    const std::string_view given = attribute(name, options.begin()->first);
    for (const auto& [text, meaning] : options) {
      if (given == text) return meaning;
    }
    fail("attribute \"{}\" cannot be \"{}\"", name, given);
  }

  /// A list that was an attribute until it became this input in opset `since`. Empty if absent.
  Dims moved_list(std::string_view name, int index, int since) const;

  /// The outputs of a subgraph attribute, which sees the values around this node.
  Items lower_subgraph(std::string_view name, const Items& arguments) const;

 private:
  const Attribute* find(std::string_view name) const;

  const NodeDef& node_;
  const Scope& scope_;
  Items items_;
};

}  // namespace roost::onnx
