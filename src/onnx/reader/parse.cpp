// The field numbers are those of onnx.proto.
#include "onnx/reader/parse.h"

#include "onnx/limits.h"
#include "onnx/reader/fields.h"
#include "onnx/reader/file_kind.h"
#include "onnx/reader/tensors.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

std::string read_domain(Fields& field) {
  const std::string_view domain = field.bytes();
  return std::string(domain == "ai.onnx" ? "" : domain);
}

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  std::int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) domain = read_domain(field);
    if (field.number() == 2) version = field.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

DeclaredDim read_dim(std::string_view message) {
  DeclaredDim dim;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) {
      // Some exporters write -1 for an unknown size.
      if (const std::int64_t size = field.integer(); size >= 0) dim = size;
    } else if (field.number() == 2) {
      if (std::string name = field.text(); !name.empty()) dim = std::move(name);
    }
  }
  return dim;
}

void read_tensor_type(std::string_view message, PortDef& port) {
  port.kind = PortDef::Kind::tensor;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) port.element_code = field.integer();
    if (field.number() != 2) continue;
    port.shape.emplace();
    for (Fields axis(field.bytes()); axis.next();) {
      if (axis.number() == 1) port.shape->push_back(read_dim(axis.bytes()));
      if (port.shape->size() > kMaxRank) fail("\"{}\" has over {} axes", port.name, kMaxRank);
    }
  }
}

// A tensor may lie in a map, that in a sequence, and that in an optional. No other nesting is read.
void read_type(std::string_view message, PortDef& port) {
  for (Fields type(message); type.next();) {
    const bool is_map = type.number() == 5 && !port.key_code;
    const bool is_sequence = type.number() == 4 && !port.key_code && !port.sequence;
    const bool is_optional =
        type.number() == 9 && !port.key_code && !port.sequence && !port.optional;
    if (type.number() == 1) {
      read_tensor_type(type.bytes(), port);
    } else if (is_map) {
      port.key_code = 0;
      for (Fields map(type.bytes()); map.next();) {
        if (map.number() == 1) port.key_code = map.integer();
        if (map.number() == 2) read_type(map.bytes(), port);
      }
    } else if (is_sequence || is_optional) {
      (is_sequence ? port.sequence : port.optional) = true;
      for (Fields holder(type.bytes()); holder.next();) {
        if (holder.number() == 1) read_type(holder.bytes(), port);
      }
    } else if (type.number() != 6) {  // The denotation.
      port.kind = PortDef::Kind::other;
    }
  }
}

PortDef read_port(std::string_view message) {
  PortDef port;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) port.name = field.text();
    if (field.number() == 2) read_type(field.bytes(), port);
  }
  return port;
}

// What an attribute of this AttributeType holds if its field is left out, as a zero may be.
Attribute default_of_type(std::int64_t type) {
  switch (type) {
    case 1: return 0.0F;
    case 2: return std::int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<float>();
    case 7: return Ints();
    case 8: return Names();
    default: return {};
  }
}

template <class List>
List& list_in(Attribute& attribute) {
  if (!std::holds_alternative<List>(attribute)) attribute = List();
  return std::get<List>(attribute);
}

class Parser {
 public:
  explicit Parser(Source& source) : source_(source) {}

  ModelDef model(std::string_view message) {
    ModelDef model;
    std::optional<std::string_view> graph_message;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 7: graph_message = field.bytes(); break;
        case 8: read_opset(field.bytes(), model.opsets); break;
        case 25: model.functions.push_back(function(field.bytes())); break;
        default: break;
      }
    }
    if (!graph_message) fail("it has no graph, so it is truncated or not an ONNX model");
    if (model.opsets.empty()) fail("it imports no opset, so it is truncated or not an ONNX model");
    model.graph = graph(*graph_message, 0);
    for (const auto& [name, tensor] : source_.supplies().external) {
      if (!model.graph.initializers.contains(name)) {
        fail("it has no initializer \"{}\", which was supplied", name);
      }
    }
    return model;
  }

 private:
  // Before any of them takes memory.
  std::size_t count_nodes(std::string_view message, std::uint32_t number) {
    const std::int64_t before = node_count_;
    for (Fields field(message); field.next();) {
      if (field.number() == number && ++node_count_ > kMaxNodes) {
        fail("it has more than {} nodes", kMaxNodes);
      }
    }
    return node_count_ - before;
  }

  GraphDef graph(std::string_view message, int depth) {
    if (depth > kMaxNesting) fail("subgraphs are nested more than {} deep", kMaxNesting);
    GraphDef graph;
    graph.nodes.reserve(count_nodes(message, 1));
    const auto read_dense = depth == 0 ? read_initializer : read_tensor;
    // Exporters store a shared weight once for each use. As in onnxruntime, the last one counts.
    const auto add_initializer = [&](const NamedTensor& tensor) {
      graph.initializers.insert_or_assign(tensor.name, tensor.stored);
    };
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: graph.nodes.push_back(node(field.bytes(), depth)); break;
        case 5: add_initializer(read_dense(field.bytes(), source_)); break;
        case 11: graph.inputs.push_back(read_port(field.bytes())); break;
        case 12: graph.outputs.push_back(read_port(field.bytes())); break;
        case 15: add_initializer(read_sparse_tensor(field.bytes(), source_)); break;
        default: break;
      }
    }
    return graph;
  }

  NodeDef node(std::string_view message, int depth) {
    NodeDef node;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: node.inputs.push_back(field.text()); break;
        case 2: node.outputs.push_back(field.text()); break;
        case 3: node.name = field.text(); break;
        case 4: node.op_type = field.text(); break;
        case 5: add_attribute(field.bytes(), depth, node.attributes); break;
        case 7: node.domain = read_domain(field); break;
        case 8: node.overload = field.text(); break;
        default: break;
      }
    }
    return node;
  }

  void add_attribute(std::string_view message, int depth, Attributes& attributes) {
    std::string name;
    std::string reference;
    std::int64_t type = 0;
    Attribute value;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: name = field.text(); break;
        case 2: value = field.real(); break;
        case 3: value = field.integer(); break;
        case 4: value = field.text(); break;
        case 5: value = read_tensor(field.bytes(), source_).stored; break;
        case 6: value = std::make_shared<GraphDef>(graph(field.bytes(), depth + 1)); break;
        case 7: field.append_to(list_in<std::vector<float>>(value)); break;
        case 8: field.append_to(list_in<Ints>(value)); break;
        case 9: list_in<Names>(value).push_back(field.text()); break;
        case 20: type = field.integer(); break;
        case 21: reference = field.text(); break;
        case 22: value = read_sparse_tensor(field.bytes(), source_).stored; break;
        default: break;
      }
    }
    if (std::holds_alternative<std::monostate>(value)) value = default_of_type(type);
    if (!reference.empty()) value = AttributeReference{reference};
    if (!attributes.emplace(name, std::move(value)).second) {
      fail("a node has two attributes named \"{}\"", name);
    }
  }

  FunctionDef function(std::string_view message) {
    FunctionDef function;
    function.body.nodes.reserve(count_nodes(message, 7));
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: function.name = field.text(); break;
        case 4: function.body.inputs.push_back({.name = field.text()}); break;
        case 5: function.body.outputs.push_back({.name = field.text()}); break;
        case 7: function.body.nodes.push_back(node(field.bytes(), 0)); break;
        case 9: read_opset(field.bytes(), function.opsets); break;
        case 10: function.domain = read_domain(field); break;
        case 11: add_attribute(field.bytes(), 0, function.defaults); break;
        case 13: function.overload = field.text(); break;
        default: break;
      }
    }
    return function;
  }

  Source& source_;
  std::int64_t node_count_ = 0;
};

}  // namespace

ModelDef parse_model(Source& source) {
  const std::string_view bytes = source.model().data;
  if (bytes.empty()) fail("it is empty");
  if (const auto other = describe_other_format(bytes)) {
    fail("it is not an ONNX model but {}", *other);
  }
  try {
    return Parser(source).model(bytes);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("it is truncated, or not an ONNX model: a field runs past the end of its {} bytes",
         bytes.size());
  } catch (const protozero::exception&) {
    fail("it is corrupt, or not an ONNX model: its bytes are not a ModelProto");
  }
}

}  // namespace roost::onnx
