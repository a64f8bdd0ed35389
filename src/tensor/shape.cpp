#include "tensor/shape.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensor/fail.h"

namespace roost {
namespace {

/// Far beyond any memory, yet small enough that sums and byte counts of it cannot overflow.
constexpr std::int64_t kMostElements = std::int64_t{1} << 57;

}  // namespace

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", to_string(shape));
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > kMostElements) {
      count = kMostElements + 1;
    }
  }
  if (empty) return 0;
  if (count > kMostElements) fail("shape {} has too many elements", to_string(shape));
  return count;
}

std::size_t byte_count(DType dtype, const Shape& shape) {
  return static_cast<std::size_t>(element_count(shape)) * size_of(dtype);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    // Only an empty tensor can overflow here, and its strides are never followed.
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[axis], 1), &stride)) stride = 0;
  }
  return strides;
}

std::size_t axis_index(std::int64_t axis, const Shape& shape) {
  const auto rank = std::ssize(shape);
  if (axis < -rank || axis >= rank) fail("shape {} has no axis {}", to_string(shape), axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

std::vector<StridedAxis> coalesce(const Shape& shape, const Shape& strides) {
  std::vector<StridedAxis> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!axes.empty() && axes.back().stride == shape[axis] * strides[axis]) {
      axes.back() = {axes.back().size * shape[axis], strides[axis]};
    } else {
      axes.push_back({shape[axis], strides[axis]});
    }
  }
  return axes;
}

Reach reach_of(const Shape& shape, const Shape& strides) {
  if (element_count(shape) == 0) return {};
  Reach reach{.lowest = 0, .highest = 0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t& end = strides[axis] < 0 ? reach.lowest : reach.highest;
    std::int64_t distance = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &distance) ||
        __builtin_add_overflow(end, distance, &end) || end > kMostElements ||
        end < -kMostElements) {
      fail("strides {} of shape {} reach too far", to_string(strides), to_string(shape));
    }
  }
  return reach;
}

}  // namespace roost
