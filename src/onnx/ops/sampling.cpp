// Ops that read an image at positions which are data.
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

// [*outer, *spatial] -> [*outer, *samples, *spatial], with no copy.
Value for_each_sample(Value x, int outer_rank, const Dims& samples) {
  const Dims shape = joined(joined(dims_between(x, 0, outer_rank), samples),
                            dims_between(x, outer_rank, x.rank()));
  return broadcast_to(reshape_axes(x, outer_rank, outer_rank, Dims(samples.size(), 1)), shape);
}

Value grid_sample(OpContext& op) {
  const Value x = op.input(0);
  const int count = x.rank() - 2;
  const Value grid = widen(op.input(1, x.rank()));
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

// The sample points of each region along one axis, shaped to broadcast to
// [region, channel, bin row, bin column, sample row, sample column].
struct RoiAxis {
  Taps taps;
  Value count;
  Value used;
};

RoiAxis roi_axis(const OpContext& op, int axis, const Dim& bins) {
  constexpr int kRank = 6;
  const bool half_pixel =
      op.opset() >= 16 && op.choice<bool>("coordinate_transformation_mode",
                                          {{"half_pixel", true}, {"output_half_pixel", false}});
  const auto edge = [&](int column) {
    const Value given = along(pick(widen(op.input(1)), 1, column), 0, kRank);
    return given * op.attribute("spatial_scale", 1.0F) - (half_pixel ? 0.5 : 0);
  };
  const Value start = edge(1 - axis);
  const Value length = half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1);
  const Value bin_length = length / dim_like(length, bins);
  const std::int64_t ratio = op.attribute("sampling_ratio", 0);
  const Value count = ratio > 0 ? dim_like(length, ratio) : ceil(bin_length);
  const std::int64_t most =
      ratio > 0 ? ratio : fixed_integer(maximum(reduce(count, Reduction::max, {0}), 1));

  const Value bin = along(iota(op.graph(), bins, start.dtype()), 2 + axis, kRank);
  const Value sample = along(iota(op.graph(), most, start.dtype()), 4 + axis, kRank);
  const Value position = start + bin * bin_length + (sample + 0.5) * bin_length / count;
  const Value size = dim_like(position, op.input(0).dim(2 + axis));
  Taps taps = taps_around(clamp(position, 0, size - 1), Interpolation::linear);
  for (Tap& tap : taps) tap.inside = less_equal(-1, position) & less_equal(position, size);
  return {taps, count, less(sample, count)};
}

Value roi_align(OpContext& op) {
  const Value x = op.input(0, 4);
  const Value batch_indices = op.input(2, 1);
  require_shape(op.input(1), {batch_indices.dim(0), 4}, "rois");
  const Dims bins = {op.attribute("output_height", 1), op.attribute("output_width", 1)};
  if (bins[0].hint() < 1 || bins[1].hint() < 1) fail("the output's size must be positive");
  const RoiAxis rows = roi_axis(op, 0, bins[0]);
  const RoiAxis columns = roi_axis(op, 1, bins[1]);
  // Looking each index up is what checks it.
  const Value image = along(take(iota(op.graph(), x.dim(0)), 0, batch_indices), 0, 6);
  const Dims samples = {bins[0], bins[1], rows.used.dim(-2), columns.used.dim(-1)};
  const Value source =
      for_each_sample(for_each_sample(move_axis(x, 1, 0), 1, samples), 0, batch_indices.shape());
  const Values values = weighted_corners(source, {{{image}}, rows.taps, columns.taps});
  const Value used = rows.used & columns.used;
  const Value count = rows.count * columns.count;
  const Value pooled =
      op.choice<bool>("mode", {{"avg", true}, {"max", false}})
          ? sum(select(used, combine(Function::add, values), 0), {4, 5}, true) / maximum(count, 1)
          : select(less(0, rows.count) & less(0, columns.count),
                   reduce(select(used, combine(Function::max, values), -kInfinity), Reduction::max,
                          {4, 5}, true),
                   0);
  return cast(merge_axes(pooled, 3, 6), x.dtype());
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
  require_shape(op.input(2), joined({x.dim(0), offset_groups * product(taps) * count}, output),
                "offset");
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

  const Dim depth = weight.dim(1) * product(taps);
  const Value y =
      matmul(reshape(weight, {groups, divide_evenly(guards, weight.dim(0), groups), depth}),
             reshape(columns, {x.dim(0), groups, depth, product(output)}));
  return plus_channel_bias(reshape(y, joined({x.dim(0), weight.dim(0)}, output)), op, 3);
}

}  // namespace

OpFamily sampling_ops() {
  return {"Sampling",
          {
              {"AffineGrid", 20, affine_grid},
              {"DeformConv", 19, deform_conv},
              {"GridSample", 16, grid_sample},
              {"RoiAlign", 10, roi_align,
               "With a sampling_ratio of 0, the regions must follow from small inputs."},
          }};
}

}  // namespace roost::onnx
