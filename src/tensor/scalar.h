#pragma once

#include <cstddef>
#include <cstdint>

#include "roost/dtype.h"

namespace roost {

/// One number of any dtype. Float types use `real`; integers and bool use `integer`, in which a
/// uint64 keeps its bits. Both are always filled, the other one as closely as it can be.
struct Scalar {
  double real = 0;
  std::int64_t integer = 0;

  static Scalar of_real(double value);
  static Scalar of_integer(std::int64_t value);
};

/// The addresses need no alignment. Storing rounds to the nearest value, ties to even.
Scalar load_scalar(DType dtype, const std::byte* from);
void store_scalar(DType dtype, Scalar value, std::byte* to);

}  // namespace roost
