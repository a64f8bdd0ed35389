// What a model file says, in the form that lowering reads.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "onnx/element_type.h"
#include "roost/session.h"

namespace roost::onnx {

struct FunctionDef;
struct GraphDef;
struct OpSchema;

using Names = std::vector<std::string>;
using Ints = std::vector<std::int64_t>;

struct StoredTensor {
  const ElementType* type = nullptr;
  /// It may read the model's files, and raises an Error if they have changed. Thread-safe.
  std::function<Tensor()> load;
};

/// In a function's body: whatever the caller gives as the attribute of this name.
struct AttributeReference {
  std::string name;
};

/// The empty state stands for the kinds of attribute that no op reads.
using Attribute =
    std::variant<std::monostate, float, std::int64_t, std::string, StoredTensor,
                 std::shared_ptr<GraphDef>, std::vector<float>, Ints, Names, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The version of each domain. The default domain is "".
using Opsets = std::map<std::string, std::int64_t, std::less<>>;

struct NodeDef {
  std::string name;
  std::string domain;
  std::string op_type;
  std::string overload;
  /// An empty name is an optional input or output that was left out.
  Names inputs;
  Names outputs;
  Attributes attributes;

  // Filled in by resolve_ops: one of the two pointers, and the version of the node's domain.
  const OpSchema* schema = nullptr;
  const FunctionDef* function = nullptr;
  int opset = 0;
  /// Filled in by check_structure: the values around the node that its subgraphs read.
  Names captures;

  /// node "layer1/conv2" (Conv)
  std::string label() const;
  /// The name, or for a node without one the name of its first output.
  const std::string& display_name() const;
};

/// An input or output of a graph.
struct PortDef {
  enum class Kind : std::uint8_t { undeclared, tensor, other };

  std::string name;
  /// Of a sequence, a map or an optional, the kind, type and shape are those of what it holds.
  Kind kind = Kind::undeclared;
  bool sequence = false;
  bool optional = false;
  std::int64_t element_code = 0;
  std::optional<std::vector<DeclaredDim>> shape;
  /// Of a map: the element type of its keys.
  std::optional<std::int64_t> key_code;
};

struct GraphDef {
  /// After check_structure, each comes after those that it reads from.
  std::vector<NodeDef> nodes;
  std::unordered_map<std::string, StoredTensor> initializers;
  std::vector<PortDef> inputs;
  std::vector<PortDef> outputs;
};

struct FunctionDef {
  std::string domain;
  std::string name;
  std::string overload;
  Opsets opsets;
  Attributes defaults;
  GraphDef body;
};

struct ModelDef {
  Opsets opsets;
  GraphDef graph;
  std::vector<FunctionDef> functions;
};

/// The graphs among a node's attributes.
std::vector<GraphDef*> subgraphs(const NodeDef& node);

}  // namespace roost::onnx
