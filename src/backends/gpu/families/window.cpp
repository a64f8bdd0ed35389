#include "backends/gpu/families/window.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/families/operands.h"

namespace roost::gpu {
namespace {

// Channels-first planes are pooled as one-channel images, so that threads follow their rows.
Value prepare_pool(Value node) {
  const Value planes = move_axis(node.input(0), -1, 1);
  if (layout_of(node.input(0)).is_dense() || !layout_of(planes).is_dense()) return node;
  const auto one_channel = [](Dims shape) {
    shape.front() = shape.front() * std::exchange(shape.back(), 1);
    return shape;
  };
  const Value pooled =
      node.graph().add(node.node().op, {reshape(planes, one_channel(node.input(0).shape()))},
                       node.dtype(), one_channel(node.shape()));
  Dims shape = node.shape();
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return move_axis(reshape(pooled, shape), 1, -1);
}

}  // namespace

std::optional<Absorbs> match_window(Value node, const Target& /*target*/) {
  if (const auto* conv = node.as<Conv>()) {
    const Dims& weight = node.input(1).shape();
    const bool is_depthwise = is_plain_contraction(node) && conv->groups > 1 &&
                              weight.front() == conv->groups && weight.back() == 1;
    return is_depthwise ? std::optional(Absorbs{.result = true}) : std::nullopt;
  }
  if (node.as<Pool>() == nullptr) return std::nullopt;
  // Windows overlap, so anything dearer than a cast is better computed once.
  const bool casts = is_map(under_view(node.input(0)), Function::cast);
  return Absorbs{.inputs = casts ? Absorbs::input(0) : 0, .result = true};
}

Value prepare_window(Value node, const Target& /*target*/) {
  if (!has_work(node)) return node;
  if (node.as<Pool>() != nullptr) return prepare_pool(node);
  const Value x = node.input(0);
  const Value weight = node.input(1);
  return with_inputs(
      node, {layout_of(x).strides.back() == 1 ? x : copy(x),
             weight.node().constant ? move_axis(copy(move_axis(weight, 0, -1)), -1, 0) : weight});
}

}  // namespace roost::gpu
