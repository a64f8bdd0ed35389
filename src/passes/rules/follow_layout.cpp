#include <algorithm>
#include <cstdlib>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// Outermost first. Axes of size 1 have no say, and stay where they are.
Axes memory_order(const Layout& layout) {
  Axes order = axis_range(0, layout.rank());
  Axes moving = order;
  std::erase_if(moving, [&](int axis) { return layout.shape[axis] == 1; });
  Axes sorted = moving;
  std::stable_sort(sorted.begin(), sorted.end(), [&](int a, int b) {
    return std::abs(layout.strides[a].hint()) > std::abs(layout.strides[b].hint());
  });
  for (std::size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
  return order;
}

// The indexed axes have no stride to go by, but the contiguous axis should still come last.
Axes gather_order(Value node) {
  const Layout data = layout_of(node.input(0)).axes(0, node.rank());
  Axes order = axis_range(0, node.rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](int axis) { return data.strides[axis] != 1; });
  return order;
}

std::optional<Axes> preferred_order(Value node) {
  if (node.as<Gather>() != nullptr) return gather_order(node);
  if (node.as<Map>() == nullptr && node.as<Concat>() == nullptr) return std::nullopt;
  if (is_map(node, Function::copy)) return std::nullopt;
  for (const Value input : node.node().inputs) {
    const Value source = under_view(input);
    const Layout layout = layout_of(input);
    if (!source.node().constant && !repeats_elements(layout)) return memory_order(layout);
  }
  return std::nullopt;
}

// A view that merges axes which are not neighbours in memory, as upsampling does, needs a copy. The
// axis that is contiguous stays so in that.
std::optional<Value> merge_in_memory_order(Value node) {
  const Value fine = node.input(0);
  if (fine.as<View>() == nullptr || node.node().constant) return std::nullopt;
  const Dims units = Layout::dense(fine.shape()).strides;
  const Dims& steps = node.as<View>()->layout.strides;
  const Dims& strides = fine.as<View>()->layout.strides;
  const auto contiguous = static_cast<int>(std::ranges::find(strides, Dim(1)) - strides.begin());
  if (contiguous >= fine.rank() - 1) return std::nullopt;
  const auto axis = static_cast<int>(std::ranges::find(steps, units[contiguous]) - steps.begin());
  if (axis == node.rank() || node.dim(axis) != fine.dim(contiguous) || units[contiguous] == 1) {
    return std::nullopt;
  }
  const Dim outer = element_count(std::span(fine.shape()).first(contiguous));
  const Layout moved =
      Layout::dense({outer, units[contiguous], node.dim(axis)}).permuted(Axes{0, 2, 1});
  const std::optional<Layout> layout = compose(layout_of(node), moved, node.guards());
  return layout ? std::optional(view(move_axis(fine, contiguous, -1), *layout)) : std::nullopt;
}

}  // namespace

std::optional<Value> follow_layout(Value node, const Uses& uses) {
  if (node.as<Norm>() != nullptr) return normalize_channels_last(node, uses);
  if (node.as<View>() != nullptr) return merge_in_memory_order(node);
  const std::optional<Axes> order = preferred_order(node);
  if (!order || std::is_sorted(order->begin(), order->end())) return std::nullopt;
  const Axes inverse = inverse_of(*order);

  Values inputs;
  for (const Value input : node.node().inputs) {
    Axes axes = *order;
    for (int indexed = node.rank(); indexed < input.rank(); ++indexed) axes.push_back(indexed);
    inputs.push_back(permute(input, axes));
  }
  Op op = node.node().op;
  if (auto* concat = std::get_if<Concat>(&op)) concat->axis = inverse[concat->axis];
  const Dims shape = Layout::dense(node.shape()).permuted(*order).shape;
  return permute(node.graph().add(std::move(op), std::move(inputs), node.dtype(), shape), inverse);
}

}  // namespace roost
