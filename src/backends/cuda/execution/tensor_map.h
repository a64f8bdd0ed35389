#pragma once

#include <span>

#include "backends/cuda/codegen/cuda_writer.h"
#include "backends/cuda/device/driver.h"

namespace roost::cuda {

/// A TensorMapSpec at known dims.
class TensorMapEncoder {
 public:
  TensorMapEncoder(const TensorMapSpec& spec, std::span<const std::int64_t> symbols);

  /// The GPU's context must be current.
  CUtensorMap encode(std::byte* base) const;

 private:
  static constexpr int kMostAxes = 5;

  CUtensorMapDataType dtype_;
  std::int64_t byte_offset_;
  cuuint32_t rank_;
  // The driver lists the contiguous axis first, and leaves out its stride.
  cuuint64_t sizes_[kMostAxes] = {};
  cuuint64_t byte_strides_[kMostAxes - 1] = {};
  cuuint32_t box_[kMostAxes] = {};
  cuuint32_t steps_[kMostAxes] = {1, 1, 1, 1, 1};
  bool windowed_;
  CUtensorMapSwizzle swizzle_;
  CUtensorMapL2promotion promotion_;
  int lower_corner_[kMostAxes - 2] = {};
  int upper_corner_[kMostAxes - 2] = {};
};

}  // namespace roost::cuda
