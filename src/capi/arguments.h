// C's arrays, as the types that the rest of the library works with.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capi/status.h"
#include "dropin/providers.h"

namespace roost::capi {

/// A pointer and a count. `what` is a plural, for the error.
template <class Element>
std::span<Element> array(Element* first, std::size_t count, std::string_view what) {
  if (first == nullptr && count != 0) refuse_argument("the {} are a null pointer", what);
  return {first, count};
}

/// The same, of pointers that must not be null.
template <class Element>
std::span<Element* const> pointers(Element* const* first, std::size_t count,
                                   std::string_view what) {
  const std::span all = array(first, count, what);
  for (std::size_t i = 0; i < count; ++i) {
    if (all[i] == nullptr) refuse_argument("number {} of the {} is a null pointer", i, what);
  }
  return all;
}

inline std::vector<std::string> strings(const char* const* first, std::size_t count,
                                        std::string_view what) {
  const std::span all = pointers(first, count, what);
  return {all.begin(), all.end()};
}

inline dropin::Entries entries(const char* const* keys, const char* const* values,
                               std::size_t count) {
  pointers(keys, count, "keys");
  pointers(values, count, "values");
  dropin::Entries pairs;
  for (std::size_t i = 0; i < count; ++i) pairs[keys[i]] = values[i];
  return pairs;
}

inline void check_index(std::size_t index, std::size_t count, std::string_view what) {
  if (index >= count) refuse_argument("index {} is out of range for {} {}", index, count, what);
}

}  // namespace roost::capi
