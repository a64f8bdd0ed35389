// What decode attention and flash attention share.
#pragma once

#include "backends/cuda/families/families.h"
#include "backends/gpu/families/attention.h"

namespace roost::cuda {

/// Whether the kernels take heads of this type and size.
bool has_usual_heads(const AttentionShape& shape);

/// Gives these operands aligned lines.
Value with_aligned(Value node, std::initializer_list<Attention::Operand> operands);

/// Defines name(a, head, position). Each head of the tensor serves `repeats` of those counted.
void write_row_address(CudaWriter& writer, std::string_view name, const Access& access,
                       const Dim& repeats = 1);
/// Defines key_row and value_row in the same way, through the page table if there is one.
void write_cache_rows(CudaWriter& writer, const Step& step, const Dim& repeats = 1);
/// Defines result_row, and track_result(a, x), which is to be told of every element.
void write_result_row(CudaWriter& writer, const Step& step);

}  // namespace roost::cuda
