// CUDA's own families of kernels, a file each.
#pragma once

#include "backends/cuda/codegen/cuda_writer.h"
#include "backends/gpu/families/gemv.h"

namespace roost::cuda {

extern const Family kWindow, kGemv, kGemm, kDecodeAttention, kFlashAttention;

/// Kernels that wait for memory take the tensor cores for 16-bit floats alone.
inline bool uses_mma(DType dtype, const Target& target) {
  return size_of(dtype) == 2 && target.mma_for(dtype) != nullptr;
}

/// The variants of another family, if a step has come to suit that now that its sizes are built in.
std::optional<Variants> as_gemv(const Step& step, const CodegenContext& context);
std::optional<Variants> as_decode_attention(const Step& step, const CodegenContext& context);

}  // namespace roost::cuda
