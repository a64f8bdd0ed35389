#pragma once

#include "backends/cuda/codegen/kernel_writer.h"

namespace roost::cuda {

/// How a kernel wants an expression; kernels/expression.cuh has the struct that results.
struct ExpressionForm {
  std::string name;
  AxisGroups groups;
  /// The kernel only asks for positions of the last group that are multiples of this.
  int lanes = 1;
  /// Where store() writes, if the expression is a result.
  std::optional<Access> destination;
};

void write_expression(KernelWriter& writer, const Expression& expression,
                      const ExpressionForm& form);

/// The step's result as `Result`, indexed (row, column).
void write_result(KernelWriter& writer, const Step& step, int lanes);

/// What stands in for an optional expression that a template names.
Expression zeros_like(const Expression& expression);

/// Enough lanes for 16-byte accesses to the narrowest type in memory, as far as the widest allows.
int preferred_lanes(const Expression& expression, DType stored);

/// The layout of the load that reads the most; null if there is no load.
const Layout* main_read(const Expression& expression);

/// Whether that load is contiguous along the last of these axes that is longer than 1.
bool is_contiguous_along(const Expression& expression, AxisGroup axes);

}  // namespace roost::cuda
