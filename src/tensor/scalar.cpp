#include "tensor/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "tensor/fail.h"
#include "tensor/narrow_floats.h"

namespace roost {
namespace {

template <class Element>
Element load(const std::byte* from) {
  Element value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Element>
void store(Element value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

template <class Format>
void store_narrow(double value, std::byte* to) {
  store(Format::narrow(to_float_for_narrowing(value)), to);
}

}  // namespace

Scalar Scalar::of_real(double value) {
  constexpr double kLimit = 0x1p63;
  if (std::isnan(value)) return {value, 0};
  if (value >= kLimit) return {value, std::numeric_limits<std::int64_t>::max()};
  return {value, static_cast<std::int64_t>(std::max(value, -kLimit))};
}

Scalar Scalar::of_integer(std::int64_t value) { return {static_cast<double>(value), value}; }

Scalar load_scalar(DType dtype, const std::byte* from) {
  switch (dtype) {
    case DType::float32: return Scalar::of_real(load<float>(from));
    case DType::float64: return Scalar::of_real(load<double>(from));
    case DType::float16: return Scalar::of_real(Float16::widen(load<std::uint16_t>(from)));
    case DType::bfloat16: return Scalar::of_real(BFloat16::widen(load<std::uint16_t>(from)));
    case DType::float8_e4m3fn: return Scalar::of_real(Float8E4M3::widen(load<std::uint8_t>(from)));
    case DType::float8_e5m2: return Scalar::of_real(Float8E5M2::widen(load<std::uint8_t>(from)));
    case DType::int8: return Scalar::of_integer(load<std::int8_t>(from));
    case DType::int16: return Scalar::of_integer(load<std::int16_t>(from));
    case DType::int32: return Scalar::of_integer(load<std::int32_t>(from));
    case DType::int64: return Scalar::of_integer(load<std::int64_t>(from));
    case DType::uint8: return Scalar::of_integer(load<std::uint8_t>(from));
    case DType::uint16: return Scalar::of_integer(load<std::uint16_t>(from));
    case DType::uint32: return Scalar::of_integer(load<std::uint32_t>(from));
    case DType::uint64:
      return {static_cast<double>(load<std::uint64_t>(from)), load<std::int64_t>(from)};
    case DType::boolean: return Scalar::of_integer(load<std::uint8_t>(from) != 0 ? 1 : 0);
    case DType::string: break;
  }
  fail("a number is needed, but this is a string");
}

void store_scalar(DType dtype, Scalar value, std::byte* to) {
  switch (dtype) {
    case DType::float32: return store(static_cast<float>(value.real), to);
    case DType::float64: return store(value.real, to);
    case DType::float16: return store_narrow<Float16>(value.real, to);
    case DType::bfloat16: return store_narrow<BFloat16>(value.real, to);
    case DType::float8_e4m3fn: return store_narrow<Float8E4M3>(value.real, to);
    case DType::float8_e5m2: return store_narrow<Float8E5M2>(value.real, to);
    case DType::int8:
    case DType::uint8: return store(static_cast<std::uint8_t>(value.integer), to);
    case DType::int16:
    case DType::uint16: return store(static_cast<std::uint16_t>(value.integer), to);
    case DType::int32:
    case DType::uint32: return store(static_cast<std::uint32_t>(value.integer), to);
    case DType::int64:
    case DType::uint64: return store(value.integer, to);
    case DType::boolean: return store(value.integer != 0 || value.real != 0, to);
    case DType::string: break;
  }
  fail("a number cannot be stored as a string");
}

}  // namespace roost
