#pragma once

#include <cstdint>

#include "tensor/fail.h"

namespace roost::onnx {

/// A position in [0, last]. A negative one counts from the end.
inline std::int64_t sequence_position(std::int64_t given, std::int64_t length, std::int64_t last) {
  const std::int64_t position = given < 0 ? given + length : given;
  if (position < 0 || position > last) fail("a sequence of {} has no position {}", length, given);
  return position;
}

}  // namespace roost::onnx
