// The functions on an OrtModelMetadata. What they give is the caller's to free.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "capi/allocator.h"
#include "dropin/model.h"

namespace roost::capi {

using dropin::Metadata;

template <std::string Metadata::*field>
char* copy_field(const Metadata& metadata, Allocator& allocator) {
  return allocator.copy(metadata.*field).release();
}

/// As in onnxruntime, the largest number stands for none.
inline std::int64_t model_version(const Metadata& metadata) {
  return metadata.version.value_or(std::numeric_limits<std::int64_t>::max());
}

/// Null if there is none.
inline char* copy_property(const Metadata& metadata, Allocator& allocator, std::string_view key) {
  const auto found = metadata.properties.find(std::string(key));
  return found != metadata.properties.end() ? allocator.copy(found->second).release() : nullptr;
}

inline void copy_property_keys(const Metadata& metadata, Allocator& allocator, char**& keys,
                               std::int64_t& count) {
  std::vector<std::string> all;
  all.reserve(metadata.properties.size());
  for (const auto& property : metadata.properties) all.push_back(property.first);
  keys = allocator.copy_each(all);
  count = std::ssize(all);
}

}  // namespace roost::capi
