#include "capi/strings.h"

#include <algorithm>

#include "capi/arguments.h"

namespace roost::capi {
namespace {

std::string& string_at(const Value& value, std::size_t index) {
  std::vector<std::string>& all = value.tensor().strings();
  check_index(index, all.size(), "strings");
  return all[index];
}

std::vector<std::string>& exactly(std::size_t count, const Value& value) {
  std::vector<std::string>& all = value.tensor().strings();
  if (count != all.size()) refuse_argument("the tensor has {} strings, not {}", all.size(), count);
  return all;
}

void check_room(const char* buffer, std::size_t room, std::size_t needed) {
  if (room < needed) refuse_argument("{} bytes are needed, but the buffer has {}", needed, room);
  array(buffer, needed, "bytes");
}

}  // namespace

void set_strings(Value& value, const char* const* texts, std::size_t count) {
  std::vector<std::string>& all = exactly(count, value);
  std::ranges::copy(pointers(texts, count, "strings"), all.begin());
}

void set_string(Value& value, std::string_view text, std::size_t index) {
  string_at(value, index) = text;
}

char* resize_string(Value& value, std::size_t index, std::size_t length) {
  std::string& text = string_at(value, index);
  text.resize(length);
  return text.data();
}

std::size_t total_length(const Value& value) {
  std::size_t total = 0;
  for (const std::string& text : value.tensor().strings()) total += text.size();
  return total;
}

void get_strings(const Value& value, char* buffer, std::size_t room, std::size_t* offsets,
                 std::size_t count) {
  check_room(buffer, room, total_length(value));
  auto offset = array(offsets, count, "offsets").begin();
  std::size_t end = 0;
  for (const std::string& text : exactly(count, value)) {
    *offset++ = end;
    end += text.copy(buffer + end, text.size());
  }
}

std::size_t string_length(const Value& value, std::size_t index) {
  return string_at(value, index).size();
}

void get_string(const Value& value, std::size_t room, std::size_t index, char* buffer) {
  const std::string& text = string_at(value, index);
  check_room(buffer, room, text.size());
  text.copy(buffer, text.size());
}

}  // namespace roost::capi
