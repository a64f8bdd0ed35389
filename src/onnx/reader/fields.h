#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace roost::onnx {

/// Walks the fields of a protobuf message, skipping those that are not read. A field of the
/// wrong wire type raises a protozero::exception, as does running off the end.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  bool next() {
    if (unread_) reader_.skip();
    unread_ = reader_.next();
    return unread_;
  }
  std::uint32_t number() const { return reader_.tag(); }

  std::int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::string text() { return std::string(bytes()); }

  // A repeated number may come packed or one to a field.
  void append_to(std::vector<std::int64_t>& list) {
    if (!packed()) return list.push_back(integer());
    for (const std::int64_t x : take(Wire::length_delimited).get_packed_int64()) list.push_back(x);
  }
  void append_to(std::vector<float>& list) {
    if (!packed()) return list.push_back(real());
    for (const float x : take(Wire::length_delimited).get_packed_float()) list.push_back(x);
  }
  void append_to(std::vector<double>& list) {
    if (!packed()) return list.push_back(take(Wire::fixed64).get_double());
    for (const double x : take(Wire::length_delimited).get_packed_double()) list.push_back(x);
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool packed() const { return reader_.wire_type() == Wire::length_delimited; }
  protozero::pbf_reader& take(Wire expected) {
    if (reader_.wire_type() != expected) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

/// The key and the value of a StringStringEntryProto.
inline std::pair<std::string, std::string> read_entry(std::string_view message) {
  std::pair<std::string, std::string> entry;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) entry.first = field.text();
    if (field.number() == 2) entry.second = field.text();
  }
  return entry;
}

}  // namespace roost::onnx
