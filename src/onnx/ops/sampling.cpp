// Ops that read an image at positions which are data.
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/roi_align.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value grid_sample(OpContext& op) {
  const Value x = op.input(0);
  const int count = x.rank() - 2;
  Value grid = widen(op.input(1, x.rank()));
  const Dims samples = dims_between(grid, 1, count + 1);
  require_shape(grid, joined(joined({x.dim(0)}, samples), {count}), "the grid");
  const bool corners = op.flag("align_corners");
  const auto kind = op.choice<Interpolation>("mode", {{"linear", Interpolation::linear},
                                                      {"bilinear", Interpolation::linear},
                                                      {"nearest", Interpolation::nearest},
                                                      {"cubic", Interpolation::cubic},
                                                      {"bicubic", Interpolation::cubic}});
  const auto border = op.choice<Border>(
      "padding_mode", {{"zeros", Border::constant},
                       {"border", Border::edge},
                       {"reflection", corners ? Border::reflect : Border::symmetric}});
  // The weights take the grid's dtype, which must not round the image.
  if (kind != Interpolation::nearest && widen(x).dtype() == DType::float64) {
    grid = cast(grid, DType::float64);
  }
  std::vector<Taps> axes;
  for (int i = 0; i < count; ++i) {
    const Dim& size = x.dim(2 + i);
    const Value from_start = unsqueeze(pick(grid, -1, count - 1 - i), 1) + 1;
    const Value position = corners ? from_start / 2 * dim_like(grid, size - 1)
                                   : (from_start * dim_like(grid, size) - 1) / 2;
    axes.push_back(with_border(taps_around(position, kind), size, border));
  }
  const Values values = weighted_corners(for_each_sample(x, 2, samples), axes);
  return cast(combine(Function::add, values), x.dtype());
}

Value affine_grid(OpContext& op) {
  const Value theta = widen(op.input(0, 3));
  const Dims size = fixed_shape(op.input(1));
  const int count = static_cast<int>(size.size()) - 2;
  if (count < 1) fail("size {} has no spatial axis", to_string(hints(size)));
  require_shape(theta, {size[0], count, count + 1}, "theta");
  const auto column = [&](int index) {
    return reshape_axes(pick(theta, 2, index), 1, 1, Dims(count, 1));
  };
  Value grid = column(count);
  for (int i = 0; i < count; ++i) {
    const Value cell = iota(op.graph(), size[2 + i], theta.dtype());
    const Value extent = dim_like(cell, size[2 + i]);
    const Value position = op.flag("align_corners") ? cell * 2 / maximum(extent - 1, 1) - 1
                                                    : (cell * 2 + 1) / extent - 1;
    grid = grid + along(position, 1 + i, count + 2) * column(count - 1 - i);
  }
  return cast(grid, op.input(0).dtype());
}

// Samples what each tap reads, and multiplies those columns by the weight.
Value deform_conv(OpContext& op) {
  Guards& guards = op.guards();
  const Value x = op.input(0);
  const Value weight = op.input(1);
  const WindowSpec window = window_over(op, x, kernel_sizes(op, x, weight));
  const int count = x.rank() - 2;
  const Dim offset_groups = op.attribute("offset_group", 1);
  const Dim groups = op.attribute("group", 1);
  const Dims output = dims_between(pool(x, Reduction::sum, window), 2, x.rank());
  const Dims taps = to_dims(window.sizes);
  const Dims samples = joined(taps, output);
  require_shape(op.input(2),
                joined({x.dim(0), offset_groups * element_count(taps) * count}, output), "offset");
  const Dims per_group = joined({offset_groups, 1}, taps);
  const Value offsets = reshape_axes(widen(op.input(2)), 1, 2, joined(per_group, {count}));

  std::vector<Taps> axes;
  for (int i = 0; i < count; ++i) {
    const Value tap = coordinate(op.graph(), samples, i);
    const Value cell =
        tap * dim_like(tap, window.dilations[i]) +
        coordinate(op.graph(), samples, count + i) * dim_like(tap, window.strides[i]) -
        dim_like(tap, window.pads_before[i]);
    const Value position = cast(cell, offsets.dtype()) + pick(offsets, 3 + count, i);
    axes.push_back(
        with_border(taps_around(position, Interpolation::linear), x.dim(2 + i), Border::constant));
  }
  const Value grouped =
      reshape_axes(x, 1, 2, {offset_groups, divide_evenly(guards, x.dim(1), offset_groups)});
  Value columns =
      cast(combine(Function::add, weighted_corners(for_each_sample(grouped, 3, samples), axes)),
           x.dtype());
  if (op.has_input(4)) columns = columns * reshape_axes(op.input(4), 1, 2, per_group);

  const Dim depth = weight.dim(1) * element_count(taps);
  const Value y =
      matmul(reshape(weight, {groups, divide_evenly(guards, weight.dim(0), groups), depth}),
             reshape(columns, {x.dim(0), groups, depth, element_count(output)}));
  return plus_channel_bias(reshape(y, joined({x.dim(0), weight.dim(0)}, output)), op, 3);
}

}  // namespace

OpFamily sampling_ops() {
  return {"Sampling",
          {
              {"AffineGrid", 20, affine_grid},
              {"DeformConv", 19, deform_conv},
              {"GridSample", 16, grid_sample},
              roi_align_op(),
          }};
}

}  // namespace roost::onnx
