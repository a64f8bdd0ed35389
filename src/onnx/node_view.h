#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <utility>

#include "onnx/definitions.h"
#include "tensor/fail.h"

namespace roost::onnx {

/// A node and its attributes. Whatever is missing or of the wrong kind raises an Error.
class NodeView {
 public:
  /// Within a function, `call` is the node that called it.
  NodeView(const NodeDef& node, const NodeView* call) : node_(node), call_(call) {}

  const NodeDef& node() const { return node_; }
  /// The version of the node's domain that the model imports.
  int opset() const { return node_.opset; }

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
  /// A list of floats, integers or strings, which is empty if the attribute is absent.
  template <class Element>
  std::span<const Element> list(std::string_view name) const {
    if (!has_attribute(name)) return {};
    return attribute<std::vector<Element>>(name);
  }
  bool flag(std::string_view name, bool fallback = false) const;
  /// A required integer of at least 1.
  std::int64_t count(std::string_view name) const;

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

  /// A subgraph attribute, which must take this many inputs.
  const GraphDef& subgraph(std::string_view name, std::size_t input_count) const;

 private:
  const Attribute* find(std::string_view name) const;

  const NodeDef& node_;
  const NodeView* call_;
};

}  // namespace roost::onnx
