#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/roi_pool.h"
#include "onnx/ops/windows.h"

namespace roost::onnx {
namespace {

Value to_column_major(Value position, const Dims& sizes) {
  Value result = scalar_like(position, 0);
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    const Value extent = dim_like(position, *size);
    result = result * extent + rem(position, extent);
    position = position / extent;
  }
  return result;
}

// Positions count the elements of the whole input, batch and channel included.
Value max_pool_indices(const OpContext& op, Value x, const WindowSpec& window) {
  const Dims sizes = dims_between(x, 2, x.rank());
  Value position = pool(x, Reduction::argmax, window);
  if (op.flag("storage_order")) position = to_column_major(position, sizes);
  const Value plane = reshape(iota(op.graph(), x.dim(0) * x.dim(1)),
                              joined({x.dim(0), x.dim(1)}, Dims(sizes.size(), 1)));
  return plane * dim_like(plane, element_count(sizes)) + position;
}

Values max_pool(OpContext& op) {
  const Value x = op.input(0);
  const WindowSpec window = pool_window(op, op.input(0));
  Values results = {pool(x, Reduction::max, window)};
  if (op.has_output(1)) results.push_back(max_pool_indices(op, x, window));
  return results;
}

Value average_pool_op(OpContext& op) {
  return average_pool(op.input(0), pool_window(op, op.input(0)), op.flag("count_include_pad"));
}

template <class Sum>
Value p_norm(const OpContext& op, Sum sum_of) {
  const auto p = static_cast<double>(op.attribute("p", 2));
  if (p < 1) fail("p must be at least 1, but is {}", p);
  return cast(pow(sum_of(pow(abs(widen(op.input(0))), p)), 1 / p), op.input(0).dtype());
}

Value lp_pool(OpContext& op) {
  return p_norm(
      op, [&](Value powers) { return pool(powers, Reduction::sum, pool_window(op, op.input(0))); });
}

Value global_lp_pool(OpContext& op) {
  return p_norm(op, [](Value powers) { return sum(powers, spatial_axes(powers), true); });
}

auto global_pool(Reduction reduction) {
  return [reduction](OpContext& op) {
    return reduce(op.input(0), reduction, spatial_axes(op.input(0)), true);
  };
}

}  // namespace

OpFamily pooling_ops() {
  return {"Pooling",
          {
              {"AveragePool", 1, average_pool_op},
              {"GlobalAveragePool", 1, global_pool(Reduction::mean)},
              {"GlobalLpPool", 2, global_lp_pool},
              {"GlobalMaxPool", 1, global_pool(Reduction::max)},
              {"LpPool", 2, lp_pool},
              {"MaxPool", 1, max_pool},
              max_roi_pool_op(),
          }};
}

}  // namespace roost::onnx
