// The functions that fill and read a tensor of strings. What they copy out has no terminating zero.
#pragma once

#include <cstddef>
#include <string_view>

#include "capi/value.h"

namespace roost::capi {

void set_strings(Value& value, const char* const* texts, std::size_t count);
void set_string(Value& value, std::string_view text, std::size_t index);
/// For the caller to fill.
char* resize_string(Value& value, std::size_t index, std::size_t length);

std::size_t total_length(const Value& value);
/// End to end, with the offset of each.
void get_strings(const Value& value, char* buffer, std::size_t room, std::size_t* offsets,
                 std::size_t count);
std::size_t string_length(const Value& value, std::size_t index);
void get_string(const Value& value, std::size_t room, std::size_t index, char* buffer);

}  // namespace roost::capi
