#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/block.h"

namespace roost::cpu {

/// Working memory that grows and is kept. Declared thread_local, it stays in that thread's cache.
class Scratch {
 public:
  /// Aligned to a cache line. It replaces what earlier calls gave.
  std::byte* reserve(std::int64_t bytes) {
    const auto count = static_cast<std::size_t>(bytes / kBytes<Line> + 1);
    if (count > lines_.size()) lines_ = std::vector<Line>(count);
    return reinterpret_cast<std::byte*>(lines_.data());
  }

  MutableBlock matrix(Extent extent, std::int64_t element_bytes) {
    const std::int64_t pitch = extent.columns * element_bytes;
    return {reserve(extent.rows * pitch), pitch};
  }

 private:
  struct alignas(kCacheLine) Line {
    std::byte first;
  };
  std::vector<Line> lines_;
};

}  // namespace roost::cpu
