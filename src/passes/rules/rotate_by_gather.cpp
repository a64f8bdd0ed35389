#include <algorithm>
#include <utility>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// As `take`, but a roll of a roll along another axis is one gather.
Value take_cells(Value x, int axis, Value cells) {
  const auto* gathered = x.as<Gather>();
  const Values& inputs = x.node().inputs;
  const auto varies = [&](Value index) { return layout_of(index).strides[axis] != 0; };
  if (gathered == nullptr || gathered->checked ||
      std::any_of(inputs.begin() + 1, inputs.end(), varies)) {
    return take(x, axis, cells, {.checked = false});
  }
  Layout data = layout_of(inputs[0]);
  data.shape.push_back(x.dim(axis));
  data.strides.push_back(std::exchange(data.strides[axis], 0));
  Dims along(x.rank() - axis, 1);
  along.front() = x.dim(axis);
  Values indices(inputs.begin() + 1, inputs.end());
  indices.push_back(reshape(cells, along));
  return gather(view(under_view(inputs[0]), std::move(data)), std::move(indices), *gathered);
}

}  // namespace

// concat(x[shift:], x[:shift]), whose first part a rotary embedding negates. A gather fuses with
// the maps round it, and a Concat does not.
std::optional<Value> rotate_by_gather(Value node, const Uses& /*uses*/) {
  const auto* concat = node.as<Concat>();
  if (concat == nullptr || node.node().inputs.size() != 2 || !is_float(node.dtype())) {
    return std::nullopt;
  }
  const int axis = concat->axis;
  const bool negates = is_map(node.input(0), Function::neg);
  const Value high = negates ? node.input(0).input(0) : node.input(0);
  const Value low = node.input(1);
  if (high.as<View>() == nullptr || low.as<View>() == nullptr || high.input(0) != low.input(0)) {
    return std::nullopt;
  }
  Layout whole = layout_of(low);
  const Layout& after = layout_of(high);
  if (after.strides != whole.strides || whole.strides[axis] == 0 ||
      after.offset != whole.offset + low.dim(axis) * whole.strides[axis]) {
    return std::nullopt;
  }
  whole.shape[axis] = node.dim(axis);
  Graph& graph = node.graph();
  const auto number = [&](const Dim& dim) { return cast(dim_value(graph, dim), DType::int32); };
  const Value position = iota(graph, node.dim(axis), DType::int32);
  const Value is_high = less(position, number(high.dim(axis)));
  const Value cells =
      select(is_high, position + number(low.dim(axis)), position - number(high.dim(axis)));
  const Value rolled = take_cells(view(low.input(0), std::move(whole)), axis, cells);
  if (!negates) return rolled;
  Dims along(node.rank() - axis, 1);
  along.front() = node.dim(axis);
  return rolled * reshape(select(is_high, scalar_like(node, -1), 1), along);
}

}  // namespace roost
