#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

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

/// The dtype of a built-in number type.
template <class Element>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<Element> && sizeof(Element) <= 8);
  constexpr bool is_signed = std::is_signed_v<Element>;
  if (std::is_same_v<Element, bool>) return DType::boolean;
  if (std::is_same_v<Element, float>) return DType::float32;
  if (std::is_same_v<Element, double>) return DType::float64;
  if (sizeof(Element) == 1) return is_signed ? DType::int8 : DType::uint8;
  if (sizeof(Element) == 2) return is_signed ? DType::int16 : DType::uint16;
  if (sizeof(Element) == 4) return is_signed ? DType::int32 : DType::uint32;
  return is_signed ? DType::int64 : DType::uint64;
}

}  // namespace roost
