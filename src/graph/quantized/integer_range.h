#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace roost {

/// Both ends are included.
struct IntegerRange {
  std::int64_t low = 0;
  std::int64_t high = 0;

  bool within(const IntegerRange& other) const { return low >= other.low && high <= other.high; }
  IntegerRange with(const IntegerRange& other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  bool operator==(const IntegerRange&) const = default;
};

/// All that int8 or uint8 can hold; nothing for another dtype.
std::optional<IntegerRange> byte_range(DType dtype);

/// Bounds on the elements of an int8 or uint8 value that has some. It reads constants through.
IntegerRange range_of(Value x);

}  // namespace roost
