#pragma once

#include "backends/cuda/codegen/kernel_writer.h"
#include "backends/gpu/expression_code.h"

namespace roost::cuda {

/// kernels/expression.cuh has the struct that results.
void write_expression(KernelWriter& writer, const Expression& expression,
                      const ExpressionForm& form);

/// The step's result as `Result`, indexed (row, column).
void write_result(KernelWriter& writer, const Step& step, int lanes);

}  // namespace roost::cuda
