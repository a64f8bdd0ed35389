#include "backends/cuda/families/gemm.h"
#include "backends/gpu/families/operands.h"

namespace roost::cuda {
namespace {

// How many neighbouring groups to take as one.
std::int64_t groups_to_merge(std::int64_t groups, std::int64_t channels, DType dtype,
                             const Target& target) {
  constexpr std::int64_t kWide = 24;
  constexpr std::int64_t kWidest = 256;
  const auto least = [&](std::int64_t most, const auto& suits) -> std::int64_t {
    for (std::int64_t count = 1; count <= groups && count * channels <= most; ++count) {
      if (groups % count == 0 && suits(count * channels)) return count;
    }
    return 0;
  };
  const int piece = full_lanes(dtype);
  if (target.warpgroup_mma) {
    const auto fills_lines = [&](std::int64_t width) { return width % (8 * piece) == 0; };
    if (const std::int64_t count = least(kWidest / 2, fills_lines)) return count;
  }
  // The channels of a single group can be padded.
  return least(kWidest, [&](std::int64_t width) {
    return width >= kWide && (width % piece == 0 || width == groups * channels);
  });
}

}  // namespace

Value with_wide_groups(Value node, const Target& target) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || conv->groups == 1 || !is_plain_contraction(node) || !has_work(node) ||
      !node.input(1).node().constant || !target.uses_tensor_cores(node.dtype())) {
    return node;
  }
  const Value filters = node.input(1);
  const std::int64_t channels = filters.dim(-1).hint();
  const std::int64_t count = groups_to_merge(conv->groups, channels, node.dtype(), target);
  if (count <= 1) return node;

  Graph& graph = node.graph();
  Dims split = filters.shape();
  split.insert(split.end() - 1, count);
  const std::int64_t in_group = filters.dim(0).hint() / conv->groups;
  const Value group = coordinate(graph, split, 0) / static_cast<double>(in_group);
  const Value is_own = equal(map(Function::rem, group, static_cast<double>(count)),
                             coordinate(graph, split, filters.rank() - 1));
  Dims shape = filters.shape();
  shape.back() = channels * count;
  const Value diagonal = select(is_own, unsqueeze(filters, filters.rank() - 1), 0);
  Conv merged = *conv;
  merged.groups /= count;
  merged.filler = {.channels = channels, .filters = in_group};
  return graph.add(std::move(merged), {node.input(0), reshape(diagonal, shape)}, node.dtype(),
                   node.shape());
}

}  // namespace roost::cuda
