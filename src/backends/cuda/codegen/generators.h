// A file each. They give their candidates in order of merit.
#pragma once

#include "backends/cuda/codegen/kernel.h"

namespace roost::cuda {

Kernel map_kernel(const Step& step, const Context& context);
/// Concat and Append.
Kernel concat_kernel(const Step& step, const Context& context);
Kernel reduce_kernel(const Step& step, const Context& context);
Kernel scan_kernel(const Step& step, const Context& context);
/// For rows of up to kLongestSortedRow elements.
Kernel sort_kernel(const Step& step, const Context& context);
Kernel scatter_kernel(const Step& step, const Context& context);
/// Softmax and Norm.
std::vector<Kernel> row_kernels(const Step& step, const Context& context);
/// Pool and depthwise Conv.
std::vector<Kernel> window_kernels(const Step& step, const Context& context);
/// MatMul and the other Convs.
std::vector<Kernel> product_kernels(const Step& step, const Context& context, std::size_t most);
/// QuantizedMatMul, and a MatMul of few rows by a constant.
std::vector<Kernel> matvec_kernels(const Step& step, const Context& context);
std::vector<Kernel> attention_kernels(const Step& step, const Context& context);

/// 0 if the kernel cannot take this depth.
std::int64_t most_matvec_rows(DType dtype, std::int64_t depth);
bool suits_matvec(DType dtype, const Dims& left, const Layout& right, const Target& target);
/// Whether so few queries share each head of keys that one block takes them all.
bool has_few_queries(DType dtype, const Dims& query, const Dims& value);
/// Whether an Attention step has few queries, and its appends are the ends of its keys and values.
bool is_attention_step(const Step& step);
bool uses_tensor_cores(DType dtype, const Target& target, bool tf32);
bool has_attention_kernel(DType dtype, const Dim& depth, const Dim& width, const Target& target);

}  // namespace roost::cuda
