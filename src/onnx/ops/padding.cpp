#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"

namespace roost::onnx {
namespace {

// Cells are removed first, and the border repeats what is left.
Value extend_axis(Value x, int axis, const Dim& before, const Dim& after, Border border) {
  Guards& guards = x.guards();
  x = pad_axis(x, axis, guards.min(before, 0), guards.min(after, 0));
  const Dim added_before = guards.max(before, 0);
  const Dim added = added_before + guards.max(after, 0);
  if (added == 0) return x;
  const Value cell = iota(x.graph(), x.dim(axis) + added) - dim_value(x.graph(), added_before);
  return take(x, axis, border_cell(cell, x.dim(axis), border), {.checked = false});
}

Value pad_op(OpContext& op) {
  Value x = op.input(0);
  const Dims pads = op.moved_list("pads", 1, op.node().domain == kMicrosoftDomain ? 1 : 11);
  const Axes axes = op.has_input(3) ? checked_axes(op.guards(), fixed_dims(op.input(3)), x.rank())
                                    : axis_range(0, x.rank());
  if (pads.size() != 2 * axes.size()) {
    fail("{} axes need {} pads, but there are {}", axes.size(), 2 * axes.size(), pads.size());
  }
  Dims before(x.rank());
  Dims after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const auto border = op.choice<Border>("mode", {{"constant", Border::constant},
                                                 {"edge", Border::edge},
                                                 {"reflect", Border::reflect},
                                                 {"wrap", Border::wrap}});
  if (border == Border::constant) {
    return pad(x, before, after,
               op.has_input(2) ? op.input(2) : scalar_like(x, op.attribute("value", 0.0F)));
  }
  for (const int axis : axes) x = extend_axis(x, axis, before[axis], after[axis], border);
  return x;
}

Value center_crop_pad(OpContext& op) {
  Value x = op.input(0);
  const Axes axes = axes_or_all(op, x.rank());
  require_shape(op.input(1), {std::ssize(axes)}, "shape");
  const Dims sizes = fixed_shape(op.input(1));
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim added = sizes[i] - x.dim(axes[i]);
    const Dim before = op.guards().less(added, 0) ? -floor_div(-added, 2) : floor_div(added, 2);
    x = pad_axis(x, axes[i], before, added - before);
  }
  return x;
}

}  // namespace

OpFamily padding_ops() {
  return {"Padding",
          {
              {"CenterCropPad", 18, center_crop_pad},
              {"Pad", 2, pad_op},
          }};
}

}  // namespace roost::onnx
