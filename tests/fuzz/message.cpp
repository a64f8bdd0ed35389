#include "message.h"

#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace roost::fuzz {
namespace {

struct Nesting {
  Kind outer;
  std::uint32_t number;
  Kind inner;
};

constexpr auto kNestings = std::to_array<Nesting>({
    {Kind::model, 7, Kind::graph},
    {Kind::model, 8, Kind::opset},
    {Kind::model, 25, Kind::function},
    {Kind::function, 7, Kind::node},
    {Kind::function, 9, Kind::opset},
    {Kind::function, 11, Kind::attribute},
    {Kind::graph, 1, Kind::node},
    {Kind::graph, 5, Kind::tensor},
    {Kind::graph, 11, Kind::port},
    {Kind::graph, 12, Kind::port},
    {Kind::graph, 15, Kind::sparse_tensor},
    {Kind::node, 5, Kind::attribute},
    {Kind::attribute, 5, Kind::tensor},
    {Kind::attribute, 6, Kind::graph},
    {Kind::attribute, 22, Kind::sparse_tensor},
    {Kind::sparse_tensor, 1, Kind::tensor},
    {Kind::sparse_tensor, 2, Kind::tensor},
    {Kind::port, 2, Kind::type},
    {Kind::type, 1, Kind::tensor_type},
    {Kind::type, 4, Kind::container_type},
    {Kind::type, 9, Kind::container_type},
    {Kind::container_type, 1, Kind::type},
    {Kind::tensor_type, 2, Kind::shape},
    {Kind::shape, 1, Kind::dim},
});

Message decode(std::string_view bytes, Kind kind);

Field decode_bytes(std::string bytes, Kind kind, std::uint32_t number) {
  for (const Nesting& nesting : kNestings) {
    if (nesting.outer == kind && nesting.number == number) {
      return {number, decode(bytes, nesting.inner)};
    }
  }
  return {number, std::move(bytes)};
}

Message decode(std::string_view bytes, Kind kind) {
  using Wire = protozero::pbf_wire_type;
  Message message{kind};
  for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
    const std::uint32_t number = reader.tag();
    switch (reader.wire_type()) {
      case Wire::varint: message.fields.push_back({number, reader.get_int64()}); break;
      case Wire::fixed32: message.fields.push_back({number, reader.get_float()}); break;
      case Wire::fixed64: message.fields.push_back({number, reader.get_double()}); break;
      default: message.fields.push_back(decode_bytes(reader.get_string(), kind, number));
    }
  }
  return message;
}

}  // namespace

void Message::erase(std::uint32_t number) {
  std::erase_if(fields, [&](const Field& field) { return field.number == number; });
}

std::optional<Message> decode_model(std::string_view bytes) try {
  return decode(bytes, Kind::model);
} catch (const protozero::exception&) {
  return std::nullopt;
}

std::string encode(const Message& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const auto& [number, value] : message.fields) {
    if (const auto* integer = std::get_if<std::int64_t>(&value)) writer.add_int64(number, *integer);
    if (const auto* real = std::get_if<float>(&value)) writer.add_float(number, *real);
    if (const auto* real = std::get_if<double>(&value)) writer.add_double(number, *real);
    if (const auto* text = std::get_if<std::string>(&value)) writer.add_string(number, *text);
    if (const auto* inner = std::get_if<Message>(&value)) writer.add_string(number, encode(*inner));
  }
  return bytes;
}

std::vector<Message*> find_all(Message& root, Kind kind) {
  std::vector<Message*> found;
  for (std::vector<Message*> pending = {&root}; !pending.empty();) {
    Message* message = pending.back();
    pending.pop_back();
    if (message->kind == kind) found.push_back(message);
    for (Field& field : message->fields) {
      if (auto* inner = std::get_if<Message>(&field.value)) pending.push_back(inner);
    }
  }
  return found;
}

}  // namespace roost::fuzz
