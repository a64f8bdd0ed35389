#include "backends/cuda/execution/tensor_map.h"

namespace roost::cuda {
namespace {

CUtensorMapDataType driver_type(DType dtype) {
  if (dtype == DType::float32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;  // Rounds as it loads.
  if (dtype == DType::uint32) return CU_TENSOR_MAP_DATA_TYPE_UINT32;
  if (size_of(dtype) == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return dtype == DType::float16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                 : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
}

}  // namespace

TensorMapEncoder::TensorMapEncoder(const TensorMapSpec& spec, DimTable& table)
    : dtype_(driver_type(spec.dtype)),
      element_bytes_(size_of(spec.dtype)),
      offset_(table.add(spec.layout.offset)),
      rank_(spec.layout.rank()),
      box_{spec.line_bytes / element_bytes_, static_cast<cuuint32_t>(spec.lines), 1, 1, 1},
      window_rank_(spec.window.size()),
      swizzle_(spec.line_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE),
      promotion_(spec.is_streamed ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                  : CU_TENSOR_MAP_L2_PROMOTION_L2_128B) {
  for (cuuint32_t i = 0; i < rank_; ++i) {
    sizes_[i] = table.add(spec.layout.shape[rank_ - 1 - i]);
    strides_[i] = table.add(spec.layout.strides[rank_ - 1 - i]);
  }
  for (cuuint32_t i = 0; i < window_rank_; ++i) {
    const WindowAxis& axis = spec.window[window_rank_ - 1 - i];
    pads_[i] = table.add(axis.pad);
    outputs_[i] = table.add(axis.output);
    steps_[i + 1] = axis.stride;
  }
}

CUtensorMap TensorMapEncoder::encode(std::byte* base, std::span<const std::int64_t> values) const {
  std::byte* const start = base + values[offset_] * element_bytes_;
  cuuint64_t sizes[kMostAxes] = {};
  cuuint64_t strides[kMostAxes] = {};
  cuuint64_t extent = element_bytes_;
  for (cuuint32_t i = 0; i < rank_; ++i) {
    sizes[i] = values[sizes_[i]];
    // An axis of size 1 has no stride of its own, but the driver wants a plausible one.
    strides[i] = sizes[i] == 1 ? extent : values[strides_[i]] * element_bytes_;
    extent = strides[i] * sizes[i];
  }
  // It takes no stride for the contiguous axis.
  const cuuint64_t* const outer_strides = &strides[1];
  CUtensorMap map = {};
  if (window_rank_ == 0) {
    ROOST_CUDA(cuTensorMapEncodeTiled, &map, dtype_, rank_, start, sizes, outer_strides, box_,
               steps_, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_, promotion_,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
  }
  // The corners bound the first cell of a window, measured from the image's own corners.
  int lower_corner[kMostAxes - 2] = {};
  int upper_corner[kMostAxes - 2] = {};
  for (cuuint32_t i = 0; i < window_rank_; ++i) {
    const std::int64_t first = -values[pads_[i]];
    const std::int64_t last = first + (values[outputs_[i]] - 1) * steps_[i + 1];
    lower_corner[i] = static_cast<int>(first);
    upper_corner[i] = static_cast<int>(last - (values[sizes_[i + 1]] - 1));
  }
  ROOST_CUDA(cuTensorMapEncodeIm2col, &map, dtype_, rank_, start, sizes, outer_strides,
             lower_corner, upper_corner, box_[0], box_[1], steps_, CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzle_, promotion_, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

}  // namespace roost::cuda
