#include <algorithm>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

Item identity(OpContext& op) { return op.item(0); }

Value shape_of(OpContext& op) {
  const Value x = op.input(0);
  const auto bound = [&](std::int64_t axis) {
    return static_cast<int>(
        std::clamp<std::int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound(op.attribute("start", 0));
  const int end = std::max(start, bound(op.attribute("end", x.rank())));
  return dim_values(op.graph(), dims_between(x, start, end));
}

Value size(OpContext& op) { return dim_value(op.graph(), element_count(op.input(0).shape())); }

Value reshape_op(OpContext& op) {
  Guards& guards = op.guards();
  const Value x = op.input(0);
  const Dims target = fixed_dims(op.input(1));
  const auto refuse = [&] {
    fail("cannot reshape {} to {}", shape_text(x), to_string(hints(target)));
  };
  Dims shape = target;
  std::optional<int> inferred;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (guards.less(shape[axis], 0)) {
      if (inferred || !guards.equal(shape[axis], -1)) refuse();
      inferred = axis;
      shape[axis] = 1;
    } else if (!op.flag("allowzero") && guards.equal(shape[axis], 0)) {
      if (axis >= x.rank()) refuse();
      shape[axis] = x.dim(axis);
    }
  }
  if (inferred) {
    const Dim total = element_count(x.shape());
    const Dim rest = element_count(shape);
    if (rest.hint() == 0 || total.hint() % rest.hint() != 0) refuse();
    shape[*inferred] = divide_evenly(guards, total, rest);
  }
  return reshape(x, std::move(shape));
}

Value flatten(OpContext& op) {
  const Value x = op.input(0);
  const int axis = op.attribute("axis", 1) == x.rank() ? x.rank() : op.axis(1, x.rank());
  return reshape(
      x, {element_count(dims_between(x, 0, axis)), element_count(dims_between(x, axis, x.rank()))});
}

Value squeeze_op(OpContext& op) {
  Value x = op.input(0);
  Axes axes = checked_axes(op.guards(), op.moved_list("axes", 1, 13), x.rank());
  if (axes.empty()) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (op.guards().equal(x.dim(axis), 1)) axes.push_back(axis);
    }
  }
  std::sort(axes.rbegin(), axes.rend());
  for (const int axis : axes) x = squeeze(x, axis);
  return x;
}

Value unsqueeze_op(OpContext& op) {
  const Value x = op.input(0);
  const Dims given = op.moved_list("axes", 1, 13);
  if (!op.has_input(1) && !op.has_attribute("axes")) fail("it has no axes");
  Axes axes = checked_axes(op.guards(), given, x.rank() + static_cast<int>(given.size()));
  std::sort(axes.begin(), axes.end());
  Dims shape = x.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, std::move(shape));
}

Value transpose(OpContext& op) {
  const Value x = op.input(0);
  Axes order = axis_range(0, x.rank());
  std::reverse(order.begin(), order.end());
  if (op.has_attribute("perm")) {
    order = checked_axes(op.guards(), to_dims(op.attribute<Ints>("perm")), x.rank());
  }
  return permute(x, order);
}

Value expand(OpContext& op) {
  const Value x = op.input(0);
  return broadcast_to(x, broadcast_shapes(op.guards(), x.shape(), fixed_shape(op.input(1))));
}

Value tile(OpContext& op) {
  const Value x = op.input(0);
  require_shape(op.input(1), {x.rank()}, "repeats");
  const Dims repeats = fixed_shape(op.input(1));
  const Layout source = Layout::dense(x.shape());
  Layout tiled;
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    tiled.shape.insert(tiled.shape.end(), {repeats[axis], x.dim(axis)});
    tiled.strides.insert(tiled.strides.end(), {0, source.strides[axis]});
    shape.push_back(repeats[axis] * x.dim(axis));
  }
  return reshape(view(x, std::move(tiled)), std::move(shape));
}

// Whether a channel's number is (block row, block column, depth) or (depth, row, column).
bool depth_is_last(const OpContext& op) {
  return op.choice<bool>("mode", {{"DCR", true}, {"CRD", false}});
}

Value depth_to_space(OpContext& op) {
  const Value x = op.input(0, 4);
  const Dim block = op.count("blocksize");
  const Dim depth = divide_evenly(op.guards(), x.dim(1), block * block);
  const Value blocks =
      depth_is_last(op) ? permute(reshape_axes(x, 1, 2, {block, block, depth}), {0, 3, 4, 1, 5, 2})
                        : permute(reshape_axes(x, 1, 2, {depth, block, block}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {x.dim(0), depth, x.dim(2) * block, x.dim(3) * block});
}

Value space_to_depth(OpContext& op) {
  const Value x = op.input(0, 4);
  const Dim block = op.count("blocksize");
  const Dim rows = divide_evenly(op.guards(), x.dim(2), block);
  const Dim columns = divide_evenly(op.guards(), x.dim(3), block);
  const Value blocks = reshape_axes(x, 2, 4, {rows, block, columns, block});
  const Axes order = depth_is_last(op) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return merge_axes(permute(blocks, order), 1, 4);
}

}  // namespace

OpFamily shape_ops() {
  return {"Shapes",
          {
              {"DepthToSpace", 1, depth_to_space},
              {"Expand", 8, expand},
              {"Flatten", 1, flatten},
              {"Identity", 1, identity},
              {"MemcpyFromHost", 1, identity, "Copies nothing."},
              {"MemcpyToHost", 1, identity, "Copies nothing."},
              {"Reshape", 5, reshape_op},
              {"Shape", 1, shape_of},
              {"Size", 1, size},
              {"SpaceToDepth", 1, space_to_depth},
              {"Squeeze", 1, squeeze_op},
              {"Tile", 6, tile},
              {"Transpose", 1, transpose},
              {"Unsqueeze", 1, unsqueeze_op},
          }};
}

}  // namespace roost::onnx
