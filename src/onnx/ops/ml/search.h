// What the searches of trees and tables share. They compare keys: integers in the same order as the
// floats they stand for. That is exact on devices that flush denormals, and leaves room below and
// above all numbers for NaN.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "graph/build.h"

namespace roost::onnx {

/// Of a number as `dtype` holds it, which is float32 or float64. Both zeros have the key 0.
inline std::int64_t ordered_key(double number, DType dtype) {
  if (dtype == DType::float32) {
    const auto bits = std::bit_cast<std::int32_t>(static_cast<float>(number));
    return bits < 0 ? std::numeric_limits<std::int32_t>::min() - bits : bits;
  }
  const auto bits = std::bit_cast<std::int64_t>(number);
  return bits < 0 ? std::numeric_limits<std::int64_t>::min() - bits : bits;
}

/// The same for each element, as int32 or int64. The key of NaN is left to the caller.
inline Value ordered_keys(Value x) {
  const bool is_single = x.dtype() == DType::float32;
  const Value bits = bitcast(x, is_single ? DType::int32 : DType::int64);
  const Scalar sign = Scalar::of_integer(is_single ? std::numeric_limits<std::int32_t>::min()
                                                   : std::numeric_limits<std::int64_t>::min());
  return select(less(bits, 0), scalar(x.graph(), bits.dtype(), sign) - bits, bits);
}

}  // namespace roost::onnx
