#include "graph/group_norm.h"

#include "graph/build.h"

namespace roost {
namespace {

// Of x [images, lines, cells, channels] -> [images, groups, copies]. Each channel gets its own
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

Value decompose_group_norm(Value node) {
  const GroupNorm& norm = *node.as<GroupNorm>();
  const Value x = widened(node.input(0));
  const Value mean = mean_of_groups(x, norm.width);
  const Dims each_channel = {x.dim(0), 1, mean.dim(1) * mean.dim(2)};
  const Value deviation = x - unsqueeze(reshape(mean, each_channel), 1);
  const Value variance = mean_of_groups(deviation * deviation, norm.width);
  const Value scale = 1 / map(Function::sqrt, variance + norm.epsilon);
  // The deviations again, in another shape, so that they are not shared, and so not stored.
  const Value again =
      reshape(x, {x.dim(0), x.dim(1) * x.dim(2), x.dim(3)}) - reshape(mean, each_channel);
  return reshape(again * reshape(scale, each_channel), node.shape());
}

}  // namespace roost
