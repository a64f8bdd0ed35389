// Arithmetic on concrete shapes and strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "roost/tensor.h"

namespace roost {

/// These raise an Error for a negative size, and for a total that overflows.
std::int64_t element_count(const Shape& shape);
std::size_t byte_count(DType dtype, const Shape& shape);

Shape row_major_strides(const Shape& shape);

/// The axis as an index in [0, rank); a negative one counts from the end.
std::size_t axis_index(std::int64_t axis, const Shape& shape);

struct StridedAxis {
  std::int64_t size = 1;
  std::int64_t stride = 0;
};

/// The same walk over as few axes as possible; none is of size 1. The shape must not be empty.
std::vector<StridedAxis> coalesce(const Shape& shape, const Shape& strides);

/// The elements that a view touches lie in [lowest, highest], counted from its first one.
struct Reach {
  std::int64_t lowest = 0;
  std::int64_t highest = -1;

  std::int64_t count() const { return highest - lowest + 1; }
};
Reach reach_of(const Shape& shape, const Shape& strides);

}  // namespace roost
