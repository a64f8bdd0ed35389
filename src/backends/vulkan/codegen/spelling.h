// GLSL for types, numbers and functions, in the terms of shaders/types.glsl and functions.glsl.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "backends/gpu/codegen/names.h"
#include "tensor/scalar.h"

namespace roost::vulkan {

/// The names of a type's functions start with it.
using gpu::short_name;

std::string_view register_type(DType dtype);
/// Holds the bits of one element.
std::string_view word_type(DType dtype);

/// A number of this dtype's register type, exactly.
std::string literal_text(DType dtype, const Scalar& value);

struct Signature {
  Function function = Function::copy;
  /// Of the last operand.
  DType operand = DType::float32;
  DType result = DType::float32;
};
std::string call_text(const Signature& signature, std::span<const std::string> operands);

}  // namespace roost::vulkan
