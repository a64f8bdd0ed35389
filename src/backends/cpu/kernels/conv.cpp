#include <utility>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/integer_gemm.h"
#include "backends/cpu/kernels/gemm.h"

namespace roost::cpu {

bool is_depthwise(const Step& step) {
  const Dims& weight = step.inputs[1].shape;
  return lane_type(step.dtype) == DType::float32 && weight.back() == 1 &&
         weight.front() == std::get<Conv>(step.op).groups;
}

Panels conv_panels(const StepBinding& binding) {
  const Expression& weight = binding.step.inputs[1];
  MatrixAxes axes = MatrixAxes::split(weight.shape.size(), 1);
  std::swap(axes.rows, axes.columns);
  Formula formula(weight, binding.symbols, axes, Form::lanes);
  Panels::Cut cut{.extent = formula.extent(),
                  .order = Panels::Order::side_by_side,
                  .terms = terms_per_word(binding.step)};
  if (is_depthwise(binding.step)) {
    cut.width = round_up(cut.extent.columns, kPanelPadding);
  } else {
    cut.extent.columns /= std::get<Conv>(binding.step.op).groups;
    cut.width = even_panel_width(cut.extent.columns);
  }
  return {std::move(formula), cut, binding.packed_weight};
}

// Each group is one GEMM. Its left matrix is never built: it is a view of the padded image.
KernelPtr bind_conv(const StepBinding& binding) {
  const Step& step = binding.step;
  Staged image = Staged::padded_image(binding);
  Panels filters = conv_panels(binding);
  const std::vector<SlidingAxis>& axes = image.padded_axes();
  const std::int64_t bytes = lane_bytes(step.dtype);
  const std::int64_t groups = std::get<Conv>(step.op).groups;
  const std::int64_t group_channels =
      step.inputs[1].shape.back().evaluate(binding.symbols) / filters.terms();

  // The first stride is that of the batch axis.
  Shape strides(axes.size() + 1, image.pitch());
  for (std::size_t axis = axes.size(); axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * axes[axis - 1].input;
  }

  GemmGeometry geometry{.result_step = {0, filters.layout().extent.columns}};
  geometry.left_matrices.append(groups, group_channels * bytes);
  geometry.right_matrices.append(groups, 1);
  geometry.left_rows.append(step.shape[0].evaluate(binding.symbols), strides[0]);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    geometry.left_rows.append(axes[axis].output, axes[axis].stride * strides[axis + 1]);
    geometry.left_depth.append(axes[axis].size, axes[axis].dilation * strides[axis + 1]);
  }
  geometry.left_depth.append(group_channels, bytes);
  return std::make_unique<GemmKernel>(binding, std::move(image), std::move(filters),
                                      std::move(geometry));
}

}  // namespace roost::cpu
