#pragma once

#include <cstdint>

#include "onnx/reader/file.h"

namespace roost::onnx {

/// A tensor's data stays in its file, from this size on, until a plan is compiled.
constexpr std::uint64_t kLeastDeferredBytes = 64U << 10U;

/// An image of a model's file, with holes for the raw data of tensors of that size. The holes take
/// no memory. What is malformed is left for the parser to name.
Bytes read_skeleton(const File& file);

}  // namespace roost::onnx
