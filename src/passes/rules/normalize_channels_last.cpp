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
  const Dims shape = {images, stretches, exact_div(cells, stretches).value(), channels};
  const Value y =
      node.graph().add(GroupNorm{norm->epsilon, width->hint()},
                       {view(planes.input(0), Layout::dense(shape))}, node.dtype(), shape);
  return reshape(move_axis(reshape(y, {images, cells, channels}), 1, 2), node.shape());
}

}  // namespace roost
