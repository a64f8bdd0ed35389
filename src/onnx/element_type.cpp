#include "onnx/element_type.h"

#include <array>

#include "tensor/fail.h"

namespace roost::onnx {
namespace {

using Specials = SmallFloat::Specials;

constexpr ElementType native(int code, std::string_view name, DType dtype, int bits) {
  return {.code = code, .name = name, .dtype = dtype, .bits = bits};
}

constexpr ElementType small_integer(int code, std::string_view name, DType dtype, int bits) {
  return {.code = code, .name = name, .dtype = dtype, .bits = bits, .widened = true};
}

constexpr ElementType small_float(int code, std::string_view name, int bits, SmallFloat format,
                                  DType dtype = DType::float32) {
  return {code, name, dtype, bits, dtype == DType::float32, format};
}

constexpr std::array kElementTypes = {
    native(1, "float32", DType::float32, 32),
    native(2, "uint8", DType::uint8, 8),
    native(3, "int8", DType::int8, 8),
    native(4, "uint16", DType::uint16, 16),
    native(5, "int16", DType::int16, 16),
    native(6, "int32", DType::int32, 32),
    native(7, "int64", DType::int64, 64),
    native(8, "string", DType::string, 0),
    native(9, "bool", DType::boolean, 8),
    native(10, "float16", DType::float16, 16),
    native(11, "float64", DType::float64, 64),
    native(12, "uint32", DType::uint32, 32),
    native(13, "uint64", DType::uint64, 64),
    native(16, "bfloat16", DType::bfloat16, 16),
    small_float(17, "float8_e4m3fn", 8, {4, 3, 7, Specials::all_ones_nan, 448},
                DType::float8_e4m3fn),
    small_float(18, "float8_e4m3fnuz", 8, {4, 3, 8, Specials::negative_zero_nan, 240}),
    small_float(19, "float8_e5m2", 8, {5, 2, 15, Specials::ieee, 57344}, DType::float8_e5m2),
    small_float(20, "float8_e5m2fnuz", 8, {5, 2, 16, Specials::negative_zero_nan, 57344}),
    small_integer(21, "uint4", DType::uint8, 4),
    small_integer(22, "int4", DType::int8, 4),
    small_float(23, "float4_e2m1fn", 4, {2, 1, 1, Specials::none, 6}),
    small_float(24, "float8_e8m0fnu", 8, {8, 0, 127, Specials::all_ones_nan, 0x1p127}),
    small_integer(25, "uint2", DType::uint8, 2),
    small_integer(26, "int2", DType::int8, 2),
    small_float(27, "float6_e2m3fn", 6, {2, 3, 1, Specials::none, 7.5}),
    small_float(28, "float6_e3m2fn", 6, {3, 2, 3, Specials::none, 28}),
};

constexpr int kComplex64Code = 14;
constexpr int kComplex128Code = 15;

}  // namespace

std::int64_t ElementType::lowest() const {
  return is_signed_integer(dtype) ? -(std::int64_t{1} << (bits - 1)) : 0;
}

std::int64_t ElementType::highest() const { return lowest() + (std::int64_t{1} << bits) - 1; }

const ElementType& element_type(std::int64_t code) {
  for (const ElementType& type : kElementTypes) {
    if (type.code == code) return type;
  }
  if (code == kComplex64Code || code == kComplex128Code) fail("complex tensors are not supported");
  fail("{} is not the code of an ONNX element type", code);
}

const ElementType& element_type(DType dtype) {
  for (const ElementType& type : kElementTypes) {
    if (type.dtype == dtype && !type.widened) return type;
  }
  fail("{} tensors are not supported in models", name_of(dtype));
}

}  // namespace roost::onnx
