#pragma once

#include "backends/cpu/block.h"

namespace roost::cpu {

/// A matrix with any strides, which count bytes.
struct Strided {
  const std::byte* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

void copy_strided(const Strided& from, MutableBlock to, Extent extent, std::int64_t element_bytes);

inline void copy_block(const Block& from, MutableBlock to, Extent extent,
                       std::int64_t element_bytes) {
  copy_strided({from.data, from.pitch, from.uniform ? 0 : element_bytes}, to, extent,
               element_bytes);
}

}  // namespace roost::cpu
