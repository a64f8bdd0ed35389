// A larger region has larger bins. The op's first half finds the most cells that any bin has along
// each axis, and those two counts are symbols to the second.
#include "onnx/ops/roi_pool.h"

#include "onnx/ops/common.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

// Values broadcast to [region, channel, bin row, bin column, cell row, cell column].
constexpr int kRank = 6;
// The second half's inputs start with the two counts.
constexpr int kCounts = 2;

// The cells of each bin along one axis of the image.
struct Cells {
  Value first;
  Value count;
};

Value column_of(Value regions, int column) {
  require_shape(regions, {regions.dim(0), 5}, "rois");
  return along(pick(widen(regions), 1, column), 0, kRank);
}

Cells cells_of(const OpContext& op, Value image, Value regions, int axis) {
  const Ints& bins = op.attribute<Ints>("pooled_shape");
  if (bins.size() != 2 || bins[axis] < 1) fail("pooled_shape cannot be {}", to_string(bins));
  // Halves round away from zero.
  const auto edge = [&](int column) {
    const Value at = column_of(regions, column) * op.attribute("spatial_scale", 1.0F);
    return cast(at + select(less(at, 0), scalar_like(at, -0.5), 0.5), DType::int64);
  };
  const Value start = edge(2 - axis);
  const Value extent = cast(maximum(edge(4 - axis) - start + 1, 1), DType::float32);
  const Value length = extent / dim_like(extent, bins[axis]);
  const Value bin = along(iota(op.graph(), bins[axis]), 2 + axis, kRank);
  const auto within = [&](Value offset) {
    return clamp(cast(offset, DType::int64) + start, 0, dim_like(start, image.dim(2 + axis)));
  };
  const Value first = within(floor(cast(bin, DType::float32) * length));
  return {first, within(ceil(cast(bin + 1, DType::float32) * length)) - first};
}

Values most_cells(OpContext& op) {
  const auto most = [&](int axis) {
    const Value counts = cells_of(op, op.input(0, 4), op.input(1, 2), axis).count;
    return maximum(reduce(counts, Reduction::max, axis_range(0, kRank)), 1);
  };
  return {most(0), most(1)};
}

Value max_roi_pool(OpContext& op) {
  Graph& graph = op.graph();
  const Value x = op.input(kCounts, 4);
  const Value regions = op.input(kCounts + 1, 2);
  const Cells rows = cells_of(op, x, regions, 0);
  const Cells columns = cells_of(op, x, regions, 1);
  // A smaller bin repeats its last cell.
  const auto cell = [&](const Cells& cells, int axis) {
    const Value step = along(iota(graph, fixed_dim(op.input(axis))), 4 + axis, kRank);
    return cells.first + minimum(step, cells.count - 1);
  };
  const Value image = checked_below(cast(column_of(regions, 0), DType::int64), x.dim(0));
  const Value values =
      index(x, {image, along(iota(graph, x.dim(1)), 1, kRank), cell(rows, 0), cell(columns, 1)},
            {.checked = false});
  const Value pooled = select(less(0, rows.count) & less(0, columns.count),
                              reduce(values, Reduction::max, {4, 5}, true), 0);
  return merge_axes(pooled, 3, kRank);
}

}  // namespace

OpSchema max_roi_pool_op() {
  static const OpSchema first_half{"MaxRoiPool", 1, most_cells};
  return {"MaxRoiPool",
          1,
          max_roi_pool,
          "The host reads the most cells that a bin has.",
          {&first_half, kCounts}};
}

}  // namespace roost::onnx
