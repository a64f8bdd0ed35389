#pragma once

#include <algorithm>
#include <cstdint>

namespace roost::cpu {

/// Consecutive rows, lines or terms.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;

  std::int64_t end() const { return first + count; }
  /// The same range in parts, of which each element has this many.
  Range operator*(std::int64_t parts) const { return {first * parts, count * parts}; }
};

/// The shortest range that holds both.
inline Range hull(Range a, Range b) {
  if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
  const std::int64_t first = std::min(a.first, b.first);
  return {first, std::max(a.end(), b.end()) - first};
}

}  // namespace roost::cpu
