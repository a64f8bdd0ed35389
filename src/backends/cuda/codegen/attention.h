// What the generators of the attention kernels share.
#pragma once

#include "backends/cuda/codegen/expression_writer.h"

namespace roost::cuda {

/// Head, counted over the batch too; position; and feature or key.
inline const AxisGroups kByHead = {{0, 2}, {2, 3}, {3, 4}};

/// How many heads of the queries share one of the keys.
inline Dim group_of(const Dims& query, const Dims& value) { return floor_div(query[1], value[1]); }

/// Defines name(a, head, position). Each head of the tensor serves `repeats` of those counted.
void write_row_address(KernelWriter& writer, std::string_view name, const Access& access,
                       DType dtype, const Dim& repeats = 1);
/// The constants, the bias and the result's address, which every attention kernel needs.
void write_attention(KernelWriter& writer, const Step& step, int bias_lanes);

std::vector<Kernel> attention_step_kernels(const Step& step, const Context& context);
std::vector<Kernel> tiled_attention_kernels(const Step& step, const Context& context);

}  // namespace roost::cuda
