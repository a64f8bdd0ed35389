#include <algorithm>

#include "backends/gpu/codegen/teams.h"
#include "backends/gpu/families/family.h"
#include "backends/gpu/families/operands.h"

namespace roost::gpu {
namespace {

// The result is [rows, columns], and each element sums up `extent` others. A team of threads makes
// one unit: an element, or a vector of them if the source is contiguous across the columns.
Kernel reduce_kernel(const Step& step, const CodegenContext& context) {
  const Target& target = context.target;
  const Reduce& reduce = std::get<Reduce>(step.op);
  const Expression& input = step.inputs[0];
  const int kept = static_cast<int>(step.shape.size());
  const AxisGroup reduced{kept, kept + reduce.axis_count};
  const AxisGroups result = rows_and_columns(step.shape);
  const Dim rows = row_count(step.shape);
  const Dim columns = kept > 0 ? step.shape.back() : 1;
  const Dim extent = element_count(std::span(input.shape).subspan(kept));
  const bool across = is_contiguous_along(input, result[1]) && !is_contiguous_along(input, reduced);
  const int lanes =
      lanes_dividing(across ? columns : extent, std::min(preferred_lanes(input, input.dtype()), 8));
  const Dim units = rows * (across ? floor_div(columns, lanes) : columns);

  // Enough threads to fill the GPU, but none without a vector to read.
  const std::int64_t vectors = extent.hint() / (across ? 1 : lanes);
  const std::int64_t filling =
      std::max<std::int64_t>(std::int64_t{target.cores} * 1024 / units.hint(), 1);
  std::int64_t wanted = std::min(filling, (vectors + 1) / 2);
  LaunchShape launch;
  int team = 1;
  if (across) {
    // Four neighbours or more keep each read a whole number of sectors.
    const int neighbours = power_of_two_in(columns.hint() / lanes, 1, lanes > 1 ? 2 : 8);
    team = power_of_two_in(wanted, 1, launch.threads / neighbours);
  } else {
    wanted = std::max(wanted, std::min<std::int64_t>(vectors / 2, target.warp));
    team = power_of_two_in(wanted, 1, target.most_threads);
    launch.cluster = power_of_two_in(wanted / 2048, 1, target.cluster);
    launch.threads = std::max(launch.threads, team);
  }
  launch.blocks = ceil_div(units, launch.threads / team) * launch.cluster;

  const auto writer = context.writer();
  writer->define("kTeam", team);
  writer->define("kBlocksPerTeam", launch.cluster);
  writer->flag("kAcross", across);
  writer->varying_size("rows", rows);
  writer->size("columns", columns);
  writer->size("extent", extent);
  writer->expression(
      input,
      {"Source",
       across ? AxisGroups{result[0], reduced, result[1]} : AxisGroups{{0, kept}, reduced}, lanes});
  writer->result(step, across ? lanes : 1);

  writer->reduction(reduce.reduction, input.dtype());
  writer->include("reduce");
  return writer->finish("reduce",
                        fmt::format("reduce {} rows, teams of {}", across ? "across" : "along",
                                    team * launch.cluster),
                        launch);
}

// A few results would leave most cores idle, so they are reached in two steps.
Value prepare(Value node, const Target& target) {
  constexpr std::int64_t kLongExtent = 1 << 18;
  constexpr std::int64_t kPiece = 1024;
  const Reduction reduction = node.as<Reduce>()->reduction;
  Value x = node.input(0);
  const std::int64_t results = element_count(node.shape()).hint();
  if (!has_work(node) || !is_float(node.dtype()) || results * target.cluster * 4 > target.cores ||
      element_count(x.shape()).hint() / results < kLongExtent) {
    return node;
  }
  if (x.dim(-1).hint() < kPiece / 16) return node;
  if (x.dim(-1).hint() >= kLongExtent / 16) {
    if (!x.dim(-1).always_multiple_of(kPiece)) return node;
    Dims shape = x.shape();
    shape.back() = floor_div(shape.back(), kPiece);
    shape.emplace_back(kPiece);
    x = reshape(x, shape);
  }
  const Value rows = reduce(widened(x), reduction, {-1});
  return cast(reduce(rows, reduction, axis_range(node.rank(), rows.rank())), node.dtype());
}

}  // namespace

const Family kReduce = {match_ops<true, Reduce>, one_variant<reduce_kernel>, prepare};

}  // namespace roost::gpu
