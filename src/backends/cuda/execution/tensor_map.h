#pragma once

#include <span>

#include "backends/cuda/codegen/cuda_writer.h"
#include "backends/cuda/device/driver.h"
#include "graph/dim_table.h"

namespace roost::cuda {

/// A TensorMapSpec whose dims are positions in a table.
class TensorMapEncoder {
 public:
  TensorMapEncoder(const TensorMapSpec& spec, DimTable& table);

  /// With the table's values. The GPU's context must be current.
  CUtensorMap encode(std::byte* base, std::span<const std::int64_t> values) const;

 private:
  static constexpr int kMostAxes = 5;

  CUtensorMapDataType dtype_;
  cuuint32_t element_bytes_;
  int offset_;
  cuuint32_t rank_;
  // The driver lists the contiguous axis first.
  int sizes_[kMostAxes] = {};
  int strides_[kMostAxes] = {};
  cuuint32_t box_[kMostAxes] = {};
  cuuint32_t steps_[kMostAxes] = {1, 1, 1, 1, 1};
  cuuint32_t window_rank_;
  int pads_[kMostAxes - 2] = {};
  int outputs_[kMostAxes - 2] = {};
  CUtensorMapSwizzle swizzle_;
  CUtensorMapL2promotion promotion_;
};

}  // namespace roost::cuda
