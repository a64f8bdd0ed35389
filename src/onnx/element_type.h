#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "roost/dtype.h"

namespace roost::onnx {

/// A float format of at most eight bits.
struct SmallFloat {
  /// Which codes are not finite numbers.
  enum class Specials : std::uint8_t { none, ieee, all_ones_nan, negative_zero_nan };

  int exponent_bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  Specials specials = Specials::none;
  double largest = 0;
};

/// One of ONNX's element types. A type that no DType stands for, such as int4, is *widened*: its
/// values are held exactly in a larger dtype.
struct ElementType {
  /// TensorProto.DataType
  int code = 0;
  std::string_view name;
  DType dtype = DType::float32;
  /// Of one element in a file.
  int bits = 0;
  bool widened = false;
  std::optional<SmallFloat> small_float;

  /// The range of an integer type of at most 32 bits.
  std::int64_t lowest() const;
  std::int64_t highest() const;
};

/// Raises an Error for a code that is unknown, or whose type Roost cannot compute with.
const ElementType& element_type(std::int64_t code);
const ElementType& element_type(DType dtype);

}  // namespace roost::onnx
