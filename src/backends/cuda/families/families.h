// CUDA's own families of kernels, a file each.
#pragma once

#include "backends/cuda/codegen/cuda_writer.h"
#include "backends/gpu/families/gemv.h"

namespace roost::cuda {

extern const Family kGemv, kGemm, kDecodeAttention, kFlashAttention, kRecurrence, kGroupNorm;

/// Kernels that wait for memory take the tensor cores for 16-bit floats alone.
inline bool uses_mma(DType dtype, const Target& target) {
  return size_of(dtype) == 2 && target.mma_for(dtype) != nullptr;
}

/// How float32 is multiplied on the tensor cores; see kernels/pieces.cuh.
enum class Emulation : std::uint8_t { none, three_tf32, tf32_bf16 };

}  // namespace roost::cuda
