#include <algorithm>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// How many stretches an image's cells are summed in, so that all cores have some.
Dim stretch_count(const Dim& cells, const Dims& spellings) {
  constexpr std::int64_t kFewCells = 64;
  constexpr std::int64_t kMostStretches = 128;
  if (cells.is_constant()) {
    std::int64_t count = std::clamp<std::int64_t>(cells.hint() / kFewCells, 1, kMostStretches);
    while (cells.hint() % count != 0) --count;
    return count;
  }
  for (const Dim& lines : spellings) {
    const std::optional<Dim> rest = lines.is_constant() ? std::nullopt : exact_div(cells, lines);
    if (rest && !rest->is_constant()) return lines;
  }
  return 1;
}

// Of x [images, stretches, cells, channels] -> [images, groups, copies]. Each channel gets its own
// copy, so that the result broadcasts with no division.
Value mean_of_groups(Value x, std::int64_t width) {
  const Value partial = reduce(x, Reduction::mean, {2});
  const Dim groups = floor_div(x.dim(3), width);
  const Dim copies = groups == 1 ? 1 : width;
  const Value grouped = move_axis(reshape(partial, {x.dim(0), x.dim(1), groups, width}), 1, 2);
  const Value spread =
      broadcast_to(unsqueeze(grouped, 2), {x.dim(0), groups, copies, x.dim(1), width});
  return x.dim(1) * width == 1 ? squeeze(squeeze(spread, 4), 3)
                               : reduce(spread, Reduction::mean, {3, 4});
}

}  // namespace

std::optional<Value> normalize_channels_last(Value node, const Uses& /*uses*/) {
  const auto* norm = node.as<Norm>();
  if (norm == nullptr || !norm->centered) return std::nullopt;
  const Value planes = without_reshape(node.input(0));
  if (planes.as<View>() == nullptr || element_count(node.shape()).hint() == 0) return std::nullopt;

  // It must be [images, channels, cells], and dense as [images, cells, channels].
  Layout walk = layout_of(planes).coalesced();
  if (walk.rank() == 2)
    walk = {{1, walk.shape[0], walk.shape[1]}, {0, walk.strides[0], walk.strides[1]}, walk.offset};
  if (walk.rank() != 3 || !walk.permuted(Axes{0, 2, 1}).is_dense()) return std::nullopt;
  const Dim& images = walk.shape[0];
  const Dim& channels = walk.shape[1];
  const Dim& cells = walk.shape[2];
  const std::optional<Dim> width = exact_div(node.dim(-1), cells);
  if (!width || !width->is_constant() || !channels.is_constant() ||
      channels.hint() % width->hint() != 0) {
    return std::nullopt;
  }
  // Many short rows are a layer norm's, and the kernel for rows suits them.
  if (*width == 1 && cells.hint() <= channels.hint()) return std::nullopt;

  const Dim stretches = stretch_count(cells, planes.input(0).shape());
  const Value x = widened(
      view(planes.input(0),
           Layout::dense({images, stretches, exact_div(cells, stretches).value(), channels})));
  const Value mean = mean_of_groups(x, width->hint());
  const Dims each_channel = {images, 1, mean.dim(1) * mean.dim(2)};
  const Value deviation = x - unsqueeze(reshape(mean, each_channel), 1);
  const Value variance = mean_of_groups(deviation * deviation, width->hint());
  const Value scale = 1 / map(Function::sqrt, variance + norm->epsilon);
  // The deviations again, in another shape, so that they are not shared, and so not stored.
  const Value again = reshape(x, {images, cells, channels}) - reshape(mean, each_channel);
  const Value y = cast(again * reshape(scale, each_channel), node.dtype());
  return reshape(move_axis(y, 1, 2), node.shape());
}

}  // namespace roost
