#include "backends/vulkan/codegen/spelling.h"

#include <fmt/core.h>

#include <bit>
#include <vector>

#include "backends/gpu/codegen/lanes.h"

namespace roost::vulkan {
namespace {

using gpu::infix_of;
using gpu::is_narrow_float;

// A small integer lies in a larger register, where arithmetic does not wrap by itself.
std::string wrapped(DType dtype, const std::string& value) {
  if (!is_integer(dtype) || size_of(dtype) >= 4) return value;
  return fmt::format("{}_value(uint({}))", short_name(dtype), value);
}

std::string cast_text(DType from, DType to, const std::string& x) {
  if (to == DType::boolean) return fmt::format("!({} == {}(0))", x, register_type(from));
  if (is_narrow_float(to)) {
    std::string near = fmt::format("float({})", x);
    if (from == DType::float64 || from == DType::uint64) {
      near = fmt::format("sticky({})", x);
    } else if (is_integer(from) && size_of(from) >= 4) {
      near = fmt::format("sticky({})", cast_text(from, DType::int64, x));
    }
    return fmt::format("{0}_value({0}_{1}bits({2}))", short_name(to),
                       to == DType::float16 ? "rounded_" : "", near);
  }
  if (is_float(from) && is_integer(to)) {
    return wrapped(to, fmt::format("saturate_{}({})", size_of(to) < 4 ? "i32" : short_name(to), x));
  }
  if (is_signed_integer(from) && is_integer(to) && size_of(to) == 8) {
    return fmt::format("{}(long_of({}))", register_type(to), x);
  }
  return wrapped(to, fmt::format("{}({})", register_type(to), x));
}

bool is_fast(Function function, DType dtype) {
  // These two flush results that bfloat16 can still hold.
  const bool flushes = function == Function::exp || function == Function::sigmoid;
  if (flushes) return is_narrow_float(dtype) && dtype != DType::bfloat16;
  return is_narrow_float(dtype) && (function == Function::mul || function == Function::gelu);
}

// GLSL has no arithmetic on bool.
std::string logic_text(Function function, std::span<const std::string> operands) {
  if (function == Function::bit_not) return "!" + operands[0];
  std::vector<std::string> numbers;
  for (const std::string& operand : operands) numbers.push_back(fmt::format("uint({})", operand));
  return fmt::format("bool({})", call_text({function, DType::uint32, DType::uint32}, numbers));
}

}  // namespace

std::string_view register_type(DType dtype) {
  if (size_of(dtype) == 8) return short_name(dtype);
  if (is_float(dtype)) return "float";
  return dtype == DType::boolean ? "bool" : is_signed_integer(dtype) ? "int" : "uint";
}

std::string_view word_type(DType dtype) { return size_of(dtype) == 8 ? "u64" : "uint"; }

std::string literal_text(DType dtype, const Scalar& value) {
  if (dtype == DType::boolean) return value.integer != 0 ? "true" : "false";
  if (dtype == DType::float64) {
    return fmt::format("f64_value({:#x}ul)", std::bit_cast<std::uint64_t>(value.real));
  }
  if (is_float(dtype)) {
    return fmt::format("f32_value({:#x}u)",
                       std::bit_cast<std::uint32_t>(static_cast<float>(value.real)));
  }
  if (size_of(dtype) == 8) {
    return fmt::format("{}({:#x}ul)", short_name(dtype), static_cast<std::uint64_t>(value.integer));
  }
  return fmt::format("{}_value({:#x}u)", short_name(dtype),
                     static_cast<std::uint32_t>(value.integer));
}

std::string call_text(const Signature& signature, std::span<const std::string> x) {
  const auto [function, operand, result] = signature;
  switch (function) {
    case Function::copy: return x[0];
    case Function::cast: return cast_text(operand, result, x[0]);
    case Function::bitcast:
      return fmt::format("{}_value({}_bits({}))", short_name(result), short_name(operand), x[0]);
    case Function::select: return fmt::format("{} ? {} : {}", x[0], x[1], x[2]);
    default: break;
  }
  if (operand == DType::boolean) return logic_text(function, x);
  if (const std::string_view infix = infix_of(function); !infix.empty()) {
    return fmt::format("{} {} {}", x[0], infix, x[1]);
  }
  return wrapped(result, fmt::format("{}_{}({}{})", is_fast(function, operand) ? "fast" : "fn",
                                     name_of(function), x[0], x.size() > 1 ? ", " + x[1] : ""));
}

}  // namespace roost::vulkan
