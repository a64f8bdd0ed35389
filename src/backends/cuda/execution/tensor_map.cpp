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

TensorMapEncoder::TensorMapEncoder(const TensorMapSpec& spec, std::span<const std::int64_t> symbols)
    : dtype_(driver_type(spec.dtype)),
      byte_offset_(spec.layout.offset.evaluate(symbols) * size_of(spec.dtype)),
      rank_(spec.layout.rank()),
      box_{static_cast<cuuint32_t>(spec.line_bytes / size_of(spec.dtype)),
           static_cast<cuuint32_t>(spec.lines), 1, 1, 1},
      windowed_(!spec.window.empty()),
      swizzle_(spec.line_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE),
      promotion_(spec.is_streamed ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B
                                  : CU_TENSOR_MAP_L2_PROMOTION_L2_128B) {
  cuuint64_t extent = size_of(spec.dtype);
  for (cuuint32_t i = 0; i < rank_; ++i) {
    const std::size_t axis = rank_ - 1 - i;
    sizes_[i] = spec.layout.shape[axis].evaluate(symbols);
    // An axis of size 1 has no stride of its own, but the driver wants a plausible one.
    const cuuint64_t stride =
        sizes_[i] == 1 ? extent : spec.layout.strides[axis].evaluate(symbols) * size_of(spec.dtype);
    if (i > 0) byte_strides_[i - 1] = stride;
    extent = stride * sizes_[i];
  }
  // The corners bound the first cell of a window, measured from the image's own corners.
  for (std::size_t i = 0; i < spec.window.size(); ++i) {
    const WindowAxis& axis = spec.window[spec.window.size() - 1 - i];
    const std::int64_t first = -axis.pad.evaluate(symbols);
    const std::int64_t last = first + (axis.output.evaluate(symbols) - 1) * axis.stride;
    lower_corner_[i] = static_cast<int>(first);
    upper_corner_[i] = static_cast<int>(last - (static_cast<std::int64_t>(sizes_[i + 1]) - 1));
    steps_[i + 1] = axis.stride;
  }
}

CUtensorMap TensorMapEncoder::encode(std::byte* base) const {
  CUtensorMap map = {};
  if (windowed_) {
    ROOST_CUDA(cuTensorMapEncodeIm2col, &map, dtype_, rank_, base + byte_offset_, sizes_,
               byte_strides_, lower_corner_, upper_corner_, box_[0], box_[1], steps_,
               CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_, promotion_,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  } else {
    ROOST_CUDA(cuTensorMapEncodeTiled, &map, dtype_, rank_, base + byte_offset_, sizes_,
               byte_strides_, box_, steps_, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_, promotion_,
               CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  return map;
}

}  // namespace roost::cuda
