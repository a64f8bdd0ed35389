#include <utility>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/integer_gemm.h"
#include "backends/cpu/kernels/gemm.h"

namespace roost::cpu {
namespace {

/// An operand as its distinct matrices, one above another: broadcast batch axes are left out.
MatrixAxes distinct_matrices(const Expression& operand) {
  MatrixAxes axes = MatrixAxes::last(operand.shape.size());
  const int row_axis = axes.rows.back();
  std::erase_if(axes.rows,
                [&](int axis) { return axis != row_axis && !varies_along(operand, axis); });
  return axes;
}

/// From a GEMM's place in the batch to that of its operand's matrix, times `unit`.
IndexMap batch_map(const Expression& operand, const Shape& batch, std::int64_t unit) {
  Shape strides(batch.size());
  for (int axis = static_cast<int>(batch.size()) - 1; axis >= 0; --axis) {
    if (!varies_along(operand, axis)) continue;
    strides[axis] = unit;
    unit *= batch[axis];
  }
  IndexMap map;
  for (std::size_t axis = 0; axis < batch.size(); ++axis) map.append(batch[axis], strides[axis]);
  return map;
}

}  // namespace

Panels matmul_panels(const StepBinding& binding) {
  const Expression& right = binding.step.inputs[1];
  Formula formula(right, binding.symbols, distinct_matrices(right), Form::lanes);
  const Extent extent{right.shape[right.shape.size() - 2].evaluate(binding.symbols),
                      formula.extent().columns};
  return {std::move(formula),
          {.extent = extent,
           .width = even_panel_width(extent.columns),
           .terms = terms_per_word(binding.step)},
          binding.packed_weight};
}

KernelPtr bind_matmul(const StepBinding& binding) {
  const std::vector<Expression>& inputs = binding.step.inputs;
  Shape batch = evaluate(binding.step.shape, binding.symbols);
  const std::int64_t rows = batch[batch.size() - 2];
  batch.resize(batch.size() - 2);

  Staged left(binding, distinct_matrices(inputs[0]));
  Panels right = matmul_panels(binding);
  GemmGeometry geometry{.left_matrices = batch_map(inputs[0], batch, rows * left.pitch()),
                        .right_matrices = batch_map(inputs[1], batch, 1),
                        .result_step = {rows, 0}};
  // GEMMs that share their right matrix are one taller GEMM.
  if (geometry.right_matrices.is_linear() && geometry.right_matrices.stride() == 0) {
    geometry.left_rows = std::exchange(geometry.left_matrices, {});
  }
  geometry.left_rows.append(rows, left.pitch());
  geometry.left_depth.append(right.layout().extent.rows, lane_bytes(binding.step.dtype));
  return std::make_unique<GemmKernel>(binding, std::move(left), std::move(right),
                                      std::move(geometry));
}

}  // namespace roost::cpu
