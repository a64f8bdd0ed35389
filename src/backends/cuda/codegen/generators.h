// A file each. They give their candidates in order of merit.
#pragma once

#include "backends/cuda/codegen/kernel.h"

namespace roost::cuda {

Kernel map_kernel(const Step& step, const Context& context);
/// Concat and Append.
Kernel concat_kernel(const Step& step, const Context& context);
Kernel reduce_kernel(const Step& step, const Context& context);
/// Softmax and Norm.
std::vector<Kernel> row_kernels(const Step& step, const Context& context);
/// Pool and depthwise Conv.
std::vector<Kernel> window_kernels(const Step& step, const Context& context);
/// MatMul and the other Convs.
std::vector<Kernel> product_kernels(const Step& step, const Context& context, std::size_t most);
std::vector<Kernel> attention_kernels(const Step& step, const Context& context);

/// One filter for each channel.
bool is_depthwise(const Conv& conv, const Dims& weight_shape);
bool uses_tensor_cores(DType dtype, const Target& target, bool tf32);
/// Whether every line along the last axis can be read in aligned pieces of 16 bytes.
bool has_aligned_lines(const Layout& layout, DType dtype);
bool has_attention_kernel(DType dtype, const Dim& depth, const Dim& width, const Target& target);

}  // namespace roost::cuda
