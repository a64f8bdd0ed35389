// What the ops on strings share.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "onnx/element_type.h"
#include "roost/tensor.h"

namespace roost::segments {

/// The elements, which live as long as the tensor does. Raises an Error if they are no strings.
std::span<const std::string_view> texts_of(const Tensor& strings);
/// Copies the texts. Raises an Error if they would take too much memory.
Tensor tensor_of(std::span<const std::string_view> texts, const Shape& shape);
/// Raises that Error ahead, for a tensor of this shape.
void check_room(const Shape& shape, std::size_t characters = 0);

/// The elements of a host list, strings or numbers, at positions that are in range.
Tensor picked(const Tensor& list, std::span<const std::int64_t> positions, const Shape& shape);
/// Cast, of a host tensor.
Tensor converted(const Tensor& x, const onnx::ElementType& type);

}  // namespace roost::segments
