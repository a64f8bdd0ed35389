// An ONNX model as a tree of protobuf fields that can be edited. Numbers are those of onnx.proto.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace roost::fuzz {

enum class Kind : std::uint8_t {
  model,
  opset,
  function,
  graph,
  node,
  attribute,
  tensor,
  sparse_tensor,
  port,
  type,
  container_type,
  tensor_type,
  shape,
  dim,
};

struct Field;

struct Message {
  Kind kind = Kind::model;
  std::vector<Field> fields;

  /// Those of its fields that have this number and hold a T.
  template <class T>
  std::vector<T*> all(std::uint32_t number);
  /// The first of them, which is added if there is none.
  template <class T>
  T& first(std::uint32_t number);
  void erase(std::uint32_t number);
};

struct Field {
  std::uint32_t number = 0;
  std::variant<std::int64_t, float, double, std::string, Message> value;
};

template <class T>
std::vector<T*> Message::all(std::uint32_t number) {
  std::vector<T*> found;
  for (Field& field : fields) {
    T* value = std::get_if<T>(&field.value);
    if (field.number == number && value != nullptr) found.push_back(value);
  }
  return found;
}

template <class T>
T& Message::first(std::uint32_t number) {
  const std::vector<T*> found = all<T>(number);
  return found.empty() ? std::get<T>(fields.emplace_back(Field{number, T()}).value) : *found[0];
}

/// Nothing if the bytes are not protobuf.
std::optional<Message> decode_model(std::string_view bytes);
std::string encode(const Message& message);

/// The messages of one kind, at any depth.
std::vector<Message*> find_all(Message& root, Kind kind);

}  // namespace roost::fuzz
