// Changed bytes seldom leave a model that loads, so most changes are made to its structure.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "dice.h"
#include "message.h"
#include "onnx/registry.h"
#include "onnx/signatures.h"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t capacity);

namespace roost::fuzz {
namespace {

using Integer = std::int64_t;
using Text = std::string;

// The fields of onnx.proto that are edited by name.
constexpr std::uint32_t kGraph = 7, kOpsets = 8, kFunctions = 25;  // ModelProto
constexpr std::uint32_t kNodes = 1, kInitializers = 5;             // GraphProto
constexpr std::uint32_t kGraphInputs = 11, kGraphOutputs = 12;     // GraphProto
constexpr std::uint32_t kInputs = 1, kOutputs = 2, kOpType = 4;    // NodeProto
constexpr std::uint32_t kAttributes = 5, kDomain = 7;              // NodeProto
constexpr std::uint32_t kDims = 1, kDataType = 2;                  // TensorProto
constexpr std::uint32_t kTensorName = 8, kRawData = 9;             // TensorProto
constexpr std::uint32_t kName = 1;                                 // Of a port or an attribute
constexpr std::uint32_t kSize = 1, kSymbol = 2;                    // Dimension
constexpr std::uint32_t kElementType = 1, kVersion = 2;            // Of a type, and an opset

constexpr Integer kFloat32 = 1, kInt64 = 7;
/// For each TensorProto.DataType. Strings have none, and the types of under a byte round up.
constexpr std::array kElementBytes = {0, 4,  1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8,
                                      8, 16, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};

class Mutator {
 public:
  Mutator(Message& model, unsigned seed) : model_(model), dice_(seed) {}

  void mutate() {
    struct Edit {
      Kind kind;
      void (Mutator::*apply)(Message&);
    };
    // An edit is listed as often as it deserves.
    static constexpr auto kEdits = std::to_array<Edit>({
        {Kind::attribute, &Mutator::change_value}, {Kind::attribute, &Mutator::change_value},
        {Kind::node, &Mutator::set_attribute},     {Kind::node, &Mutator::set_attribute},
        {Kind::attribute, &Mutator::change_value}, {Kind::attribute, &Mutator::add_or_drop_field},
        {Kind::tensor, &Mutator::change_element},  {Kind::tensor, &Mutator::change_element},
        {Kind::tensor, &Mutator::change_element},  {Kind::tensor, &Mutator::reshape},
        {Kind::tensor, &Mutator::change_value},    {Kind::sparse_tensor, &Mutator::change_value},
        {Kind::dim, &Mutator::resize_everywhere},  {Kind::dim, &Mutator::change_value},
        {Kind::dim, &Mutator::make_dynamic},       {Kind::shape, &Mutator::add_or_drop_field},
        {Kind::tensor_type, &Mutator::retype},     {Kind::opset, &Mutator::change_opset},
        {Kind::node, &Mutator::change_op},         {Kind::node, &Mutator::rewire},
        {Kind::node, &Mutator::feed_constant},     {Kind::node, &Mutator::add_or_drop_field},
        {Kind::graph, &Mutator::repeat_node},      {Kind::graph, &Mutator::add_or_drop_field},
        {Kind::graph, &Mutator::unfreeze},         {Kind::function, &Mutator::add_or_drop_field},
    });
    for (int left = 1 + static_cast<int>(dice_.below(2)), tries = 0; left > 0 && tries < 20;
         ++tries) {
      const Edit edit = dice_.among(kEdits);
      if (Message* message = any(model_, edit.kind)) {
        (this->*edit.apply)(*message);
        --left;
      }
    }
  }

  /// Adds the other model's nodes, one of which reads an output of this one.
  void graft(Message& donor) {
    const Text prefix = std::to_string(dice_.below(100));
    const auto rename = [&](Kind kind, std::uint32_t number) {
      for (Text* name : texts(donor, kind, number)) name->insert(0, name->empty() ? "" : prefix);
    };
    rename(Kind::node, kInputs);
    rename(Kind::node, kOutputs);
    rename(Kind::port, kName);
    rename(Kind::tensor, kTensorName);
    if (const auto inputs = texts(donor, Kind::node, kInputs); !inputs.empty()) {
      const std::vector<Message*> outputs =
          model_.first<Message>(kGraph).all<Message>(kGraphOutputs);
      if (!outputs.empty()) *dice_.among(inputs) = dice_.among(outputs)->first<Text>(kName);
    }
    for (Field& field : donor.first<Message>(kGraph).fields) {
      model_.first<Message>(kGraph).fields.push_back(std::move(field));
    }
    for (const std::uint32_t number : {kOpsets, kFunctions}) {
      for (Message* part : donor.all<Message>(number))
        model_.fields.push_back({number, std::move(*part)});
    }
  }

 private:
  Message* any(Message& root, Kind kind) {
    const std::vector<Message*> found = find_all(root, kind);
    return found.empty() ? nullptr : dice_.among(found);
  }

  static std::vector<Text*> texts(Message& root, Kind kind, std::uint32_t number) {
    std::vector<Text*> found;
    for (Message* message : find_all(root, kind)) {
      for (Text* text : message->all<Text>(number)) found.push_back(text);
    }
    return found;
  }

  Text any_name() {
    const std::vector<Text*> names =
        texts(model_, Kind::node, dice_.one_in(2) ? kInputs : kOutputs);
    return names.empty() || dice_.one_in(12) ? "" : *dice_.among(names);
  }

  static void change_bytes(Text& text) {
    const std::size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
  }

  void change_value(Message& message) {
    constexpr std::uint32_t kAttributeType = 20;
    std::vector<Field*> fields;
    for (Field& field : message.fields) {
      const bool is_label = field.number == kName || field.number == kAttributeType;
      if (message.kind != Kind::attribute || !is_label) fields.push_back(&field);
    }
    if (fields.empty()) return;
    auto& value = dice_.among(fields)->value;
    if (auto* integer = std::get_if<Integer>(&value)) *integer = dice_.integer(*integer);
    if (auto* real = std::get_if<float>(&value)) *real = dice_.real();
    if (auto* text = std::get_if<Text>(&value)) change_bytes(*text);
  }

  void add_or_drop_field(Message& message) {
    if (message.fields.empty()) return;
    const auto field = message.fields.begin() + dice_.below(message.fields.size());
    if (dice_.one_in(2)) {
      message.fields.erase(field);
    } else {
      message.fields.insert(field, Field(*field));
    }
  }

  static std::size_t element_bytes(Message& tensor) {
    const auto type = static_cast<std::uint64_t>(tensor.first<Integer>(kDataType));
    return type < kElementBytes.size() ? kElementBytes[type] : 0;
  }

  void change_element(Message& tensor) {
    const std::size_t width = element_bytes(tensor);
    const bool is_real = tensor.first<Integer>(kDataType) == kFloat32;
    const std::vector<Text*> data = tensor.all<Text>(kRawData);
    if (data.empty() || width == 0 || width > sizeof(Integer) || data[0]->size() < width) return;
    char* element = data[0]->data() + width * dice_.below(data[0]->size() / width);
    Integer bits = 0;
    std::memcpy(&bits, element, width);
    bits = is_real ? std::bit_cast<std::uint32_t>(dice_.real()) : dice_.integer(bits);
    std::memcpy(element, &bits, width);
  }

  /// Repeats or cuts a small tensor's data to suit its dims and its type.
  static void fit_data(Message& tensor) {
    auto size = static_cast<double>(element_bytes(tensor));
    for (const Integer* dim : tensor.all<Integer>(kDims)) size *= static_cast<double>(*dim);
    if (std::isnan(size) || size < 0 || size > 2048) return;
    for (Text* data : tensor.all<Text>(kRawData)) {
      while (!data->empty() && static_cast<double>(data->size()) < size) *data += Text(*data);
      data->resize(static_cast<std::size_t>(size));
    }
  }

  void reshape(Message& tensor) {
    if (dice_.one_in(4)) tensor.erase(kDims);
    const std::vector<Integer*> dims = tensor.all<Integer>(kDims);
    if (!dims.empty() && !dice_.one_in(3)) {
      *dice_.among(dims) = dice_.below(6);
    } else if (dice_.one_in(2)) {
      tensor.fields.push_back({kDims, dice_.below(4)});
    }
    fit_data(tensor);
  }

  /// Sizes that were equal stay so, which gets them past an op's checks.
  void resize_everywhere(Message& dim) {
    const Integer old = dim.first<Integer>(kSize);
    const Integer size = dice_.integer(old);
    for (Message* other : find_all(model_, Kind::dim)) {
      for (Integer* value : other->all<Integer>(kSize)) *value = *value == old ? size : *value;
    }
    for (Message* tensor : find_all(model_, Kind::tensor)) {
      for (Integer* value : tensor->all<Integer>(kDims)) *value = *value == old ? size : *value;
      fit_data(*tensor);
    }
  }

  /// The target feeds an axis whose name is a number with that size.
  void make_dynamic(Message& chosen) {
    for (Message* dim : dice_.one_in(2) ? find_all(model_, Kind::dim) : std::vector{&chosen}) {
      const std::vector<Integer*> sizes = dim->all<Integer>(kSize);
      const Integer size = sizes.empty() ? dice_.integer(2) : *sizes[0];
      dim->fields = {{kSymbol, std::to_string(size)}};
    }
  }

  void retype(Message& chosen) {
    const Integer old = chosen.first<Integer>(kElementType);
    const Integer code = dice_.below(kElementBytes.size());
    chosen.first<Integer>(kElementType) = code;
    if (dice_.one_in(3)) return;
    for (Message* type : find_all(model_, Kind::tensor_type)) {
      if (type->first<Integer>(kElementType) == old) type->first<Integer>(kElementType) = code;
    }
    for (Message* tensor : find_all(model_, Kind::tensor)) {
      if (tensor->first<Integer>(kDataType) == old) tensor->first<Integer>(kDataType) = code;
      fit_data(*tensor);
    }
  }

  void change_opset(Message& opset) {
    opset.first<Integer>(kVersion) = 1 + dice_.below(onnx::newest_opset(""));
  }

  /// An op of the same family is likelier to accept the node's inputs and attributes.
  void change_op(Message& node) {
    const std::vector<onnx::OpFamily>& families = onnx::op_families();
    auto family = std::find_if(families.begin(), families.end(), [&](const onnx::OpFamily& each) {
      return std::any_of(each.ops.begin(), each.ops.end(), [&](const onnx::OpSchema& op) {
        return op.name == node.first<Text>(kOpType);
      });
    });
    if (family == families.end() || dice_.one_in(2)) {
      family = families.begin() + dice_.below(families.size());
    }
    node.first<Text>(kOpType) = dice_.among(family->ops).name;
    node.first<Text>(kDomain) = family->domain;
    fit_signature(node);
  }

  static const onnx::Signature* signature_of(Message& node) {
    const Text domain = node.first<Text>(kDomain);
    return onnx::find_signature(domain, node.first<Text>(kOpType));
  }

  /// Drops the inputs and attributes for which the model would be refused as it loads.
  static void fit_signature(Message& node) {
    const onnx::Signature* known = signature_of(node);
    if (known == nullptr) return;
    int inputs = 0;
    std::vector<Field> kept;
    for (Field& field : node.fields) {
      auto* attribute = std::get_if<Message>(&field.value);
      const bool fits = attribute != nullptr ? std::ranges::count(known->attributes,
                                                                  attribute->first<Text>(kName)) > 0
                                             : field.number != kInputs || ++inputs <= known->inputs;
      if (fits) kept.push_back(std::move(field));
    }
    node.fields = std::move(kept);
  }

  void set_attribute(Message& node) {
    constexpr std::uint32_t kReal = 2, kInteger = 3, kIntegers = 8;
    const onnx::Signature* known = signature_of(node);
    if (known == nullptr || known->attributes.empty()) return;
    const Text name(dice_.among(known->attributes));
    Message attribute{Kind::attribute, {{kName, name}}};
    if (name.ends_with('s') != dice_.one_in(4)) {
      for (Integer left = dice_.among(std::array{1, 2, 2, 3, 4, 4}); left > 0; --left) {
        attribute.fields.push_back({kIntegers, dice_.one_in(2) ? 1 : dice_.integer(2)});
      }
    } else {
      attribute.fields.push_back(dice_.one_in(4) ? Field{kReal, dice_.real()}
                                                 : Field{kInteger, dice_.integer(1)});
    }
    for (Message* old : node.all<Message>(kAttributes)) {
      if (old->first<Text>(kName) == name) return std::swap(*old, attribute);
    }
    node.fields.push_back({kAttributes, std::move(attribute)});
  }

  void set_any_input(Message& node, Text name) {
    const std::vector<Text*> inputs = node.all<Text>(kInputs);
    if (inputs.empty() || dice_.one_in(4)) {
      node.fields.push_back({kInputs, std::move(name)});
      fit_signature(node);
    } else {
      *dice_.among(inputs) = std::move(name);
    }
  }

  void rewire(Message& node) { set_any_input(node, any_name()); }

  void feed_constant(Message& node) {
    const Text name = "c" + std::to_string(dice_.below(1000));
    set_any_input(node, name);
    Message tensor{Kind::tensor,
                   {{kTensorName, name},
                    {kDataType, dice_.one_in(3) ? kFloat32 : kInt64},
                    {kRawData, Text()}}};
    reshape(tensor);
    for (int count = 0; count < 3; ++count) change_element(tensor);
    model_.first<Message>(kGraph).fields.push_back({kInitializers, std::move(tensor)});
  }

  /// A copy of a node reads one of the graph's outputs, and takes its place.
  void repeat_node(Message& graph) {
    const std::vector<Message*> outputs = graph.all<Message>(kGraphOutputs);
    const Message* original = any(graph, Kind::node);
    if (outputs.empty() || original == nullptr) return;
    Message node = *original;
    for (Text* name : node.all<Text>(kOutputs)) *name = "r" + std::to_string(dice_.below(1000));
    Message& output = *dice_.among(outputs);
    set_any_input(node, output.first<Text>(kName));
    output.first<Text>(kName) = node.first<Text>(kOutputs);
    if (dice_.one_in(2)) change_op(node);
    graph.fields.push_back({kNodes, std::move(node)});
  }

  /// An input takes the place of an initializer.
  void unfreeze(Message& graph) {
    constexpr std::uint32_t kType = 2, kTensorType = 1, kShape = 2, kAxis = 1;
    const std::vector<Message*> tensors = graph.all<Message>(kInitializers);
    if (tensors.empty()) return;
    Message& tensor = *dice_.among(tensors);
    Message shape{Kind::shape};
    for (const Integer* size : tensor.all<Integer>(kDims)) {
      shape.fields.push_back({kAxis, Message{Kind::dim, {{kSize, *size}}}});
    }
    const Message element{Kind::tensor_type,
                          {{kElementType, tensor.first<Integer>(kDataType)}, {kShape, shape}}};
    const Message type{Kind::type, {{kTensorType, element}}};
    const Text name = std::exchange(tensor.first<Text>(kTensorName), any_name() + "'");
    graph.fields.push_back({kGraphInputs, Message{Kind::port, {{kName, name}, {kType, type}}}});
  }

  Message& model_;
  Dice dice_;
};

/// Returns 0 if the model does not fit.
std::size_t write(const Message& model, char* data, std::size_t capacity) {
  const std::string bytes = encode(model);
  return bytes.size() <= capacity ? bytes.copy(data, capacity) : 0;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t capacity,
                                               unsigned seed) {
  if (std::optional<Message> model = decode_model({data, size}); model && seed % 16 != 0) {
    Mutator(*model, seed).mutate();
    if (const std::size_t written = write(*model, data, capacity)) return written;
  }
  return LLVMFuzzerMutate(data, size, capacity);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const char* first, std::size_t first_size,
                                                 const char* second, std::size_t second_size,
                                                 char* result, std::size_t capacity,
                                                 unsigned seed) {
  // libFuzzer asks for this as often as for a change, and the models would grow long and slow.
  if (seed % 8 != 0) return 0;
  std::optional<Message> model = decode_model({first, first_size});
  std::optional<Message> donor = decode_model({second, second_size});
  if (!model || !donor) return 0;
  Mutator(*model, seed).graft(*donor);
  return write(*model, result, capacity);
}

}  // namespace roost::fuzz
