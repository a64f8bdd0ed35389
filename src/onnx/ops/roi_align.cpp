// With a sampling_ratio of 0, a larger region takes more samples. The op's first half finds the
// most that any region takes along each axis, and those two counts are symbols to the second.
#include "onnx/ops/roi_align.h"

#include "onnx/ops/common.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

// Values broadcast to [region, channel, bin row, bin column, sample row, sample column].
constexpr int kRank = 6;
// The second half's inputs start with the two counts.
constexpr int kCounts = 2;

// How the regions are divided along one axis of the image.
struct Bins {
  Dim count;
  Value start;
  Value length;
  /// In each bin.
  Value samples;
};

std::int64_t sampling_ratio(const OpContext& op) { return op.attribute("sampling_ratio", 0); }

Bins bins_of(const OpContext& op, Value regions, int axis) {
  const bool half_pixel =
      op.opset() >= 16 && op.choice<bool>("coordinate_transformation_mode",
                                          {{"half_pixel", true}, {"output_half_pixel", false}});
  const auto edge = [&](int column) {
    const Value given = along(pick(widen(regions), 1, column), 0, kRank);
    return given * op.attribute("spatial_scale", 1.0F) - (half_pixel ? 0.5 : 0);
  };
  const std::string_view name = axis == 0 ? "output_height" : "output_width";
  const Dim count = op.has_attribute(name) ? op.count(name) : 1;
  const Value start = edge(1 - axis);
  const Value extent = half_pixel ? edge(3 - axis) - start : maximum(edge(3 - axis) - start, 1);
  const Value length = extent / dim_like(extent, count);
  const std::int64_t ratio = sampling_ratio(op);
  return {count, start, length, ratio > 0 ? dim_like(length, ratio) : ceil(length)};
}

Values most_samples(OpContext& op) {
  const auto most = [&](int axis) {
    if (sampling_ratio(op) > 0) return dim_value(op.graph(), sampling_ratio(op));
    const Value samples = cast(bins_of(op, op.input(1, 2), axis).samples, DType::int64);
    return maximum(reduce(samples, Reduction::max, axis_range(0, kRank)), 1);
  };
  return {most(0), most(1)};
}

// The sample points along one axis.
struct Points {
  Taps taps;
  Value used;
};

Points points_of(const OpContext& op, const Bins& bins, int axis) {
  const DType dtype = bins.start.dtype();
  const Value bin = along(iota(op.graph(), bins.count, dtype), 2 + axis, kRank);
  const Value sample = along(iota(op.graph(), fixed_dim(op.input(axis)), dtype), 4 + axis, kRank);
  const Value position =
      bins.start + bin * bins.length + (sample + 0.5) * bins.length / bins.samples;
  const Value size = dim_like(position, op.input(kCounts).dim(2 + axis));
  Taps taps = taps_around(clamp(position, 0, size - 1), Interpolation::linear);
  for (Tap& tap : taps) tap.inside = less_equal(-1, position) & less_equal(position, size);
  return {taps, less(sample, bins.samples)};
}

Value roi_align(OpContext& op) {
  const Value x = op.input(kCounts, 4);
  const Value regions = op.input(kCounts + 1);
  const Value batch_indices = op.input(kCounts + 2, 1);
  require_shape(regions, {batch_indices.dim(0), 4}, "rois");
  const Bins rows = bins_of(op, regions, 0);
  const Bins columns = bins_of(op, regions, 1);
  const Points down = points_of(op, rows, 0);
  const Points across = points_of(op, columns, 1);

  const Value image = along(checked_below(batch_indices, x.dim(0)), 0, kRank);
  const Dims samples = {rows.count, columns.count, down.used.dim(-2), across.used.dim(-1)};
  const Value source =
      for_each_sample(for_each_sample(move_axis(x, 1, 0), 1, samples), 0, batch_indices.shape());
  const Values values = weighted_corners(source, {{{image}}, down.taps, across.taps});
  const Value used = down.used & across.used;
  const Value pooled = op.choice<bool>("mode", {{"avg", true}, {"max", false}})
                           ? sum(select(used, combine(Function::add, values), 0), {4, 5}, true) /
                                 maximum(rows.samples * columns.samples, 1)
                           : select(less(0, rows.samples) & less(0, columns.samples),
                                    reduce(select(used, combine(Function::max, values), -kInfinity),
                                           Reduction::max, {4, 5}, true),
                                    0);
  return cast(merge_axes(pooled, 3, kRank), x.dtype());
}

}  // namespace

OpSchema roi_align_op() {
  static const OpSchema first_half{"RoiAlign", 10, most_samples};
  return {"RoiAlign",
          10,
          roi_align,
          "With a sampling_ratio of 0, the host reads the most samples that a bin takes.",
          {&first_half, kCounts}};
}

}  // namespace roost::onnx
