#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace roost {

enum class DType : std::uint8_t {
  float32,
  float64,
  float16,
  bfloat16,
  float8_e4m3fn,
  float8_e5m2,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  boolean,
  string,
};

/// Bytes per element.
std::size_t size_of(DType dtype);
/// The name that numpy uses, such as "float32" or "bool".
std::string_view name_of(DType dtype);

bool is_float(DType dtype);
/// Signed or unsigned; bool is not an integer.
bool is_integer(DType dtype);
bool is_signed_integer(DType dtype);

}  // namespace roost
