#include "backends/gpu/codegen/names.h"

#include "tensor/fail.h"

namespace roost::gpu {

std::string_view short_name(DType dtype) {
  switch (dtype) {
    case DType::float32: return "f32";
    case DType::float64: return "f64";
    case DType::float16: return "f16";
    case DType::bfloat16: return "bf16";
    case DType::float8_e4m3fn: return "e4m3";
    case DType::float8_e5m2: return "e5m2";
    case DType::int8: return "i8";
    case DType::int16: return "i16";
    case DType::int32: return "i32";
    case DType::int64: return "i64";
    case DType::uint8: return "u8";
    case DType::uint16: return "u16";
    case DType::uint32: return "u32";
    case DType::uint64: return "u64";
    case DType::boolean: return "b8";
    default: fail("a GPU cannot compute on {}", name_of(dtype));
  }
}

std::string_view infix_of(Function function) {
  switch (function) {
    case Function::bit_and: return "&";
    case Function::bit_or: return "|";
    case Function::bit_xor: return "^";
    case Function::equal: return "==";
    case Function::less: return "<";
    case Function::less_equal: return "<=";
    default: return {};
  }
}

}  // namespace roost::gpu
