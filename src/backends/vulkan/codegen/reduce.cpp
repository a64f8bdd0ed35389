#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/generators.h"

namespace roost::vulkan {
namespace {

// Enough threads for each result to fill the GPU, but none without a vector to read.
std::int64_t wanted_team(std::int64_t results, std::int64_t vectors, const Target& target) {
  const std::int64_t resident = std::int64_t{target.cores} * 1024;
  return std::min(std::max<std::int64_t>(resident / results, 1), (vectors + 1) / 2);
}

}  // namespace

Shader reduce_shader(const Step& step, const Context& context) {
  const Target& target = context.target;
  const Reduce& reduce = std::get<Reduce>(step.op);
  const Expression& source = step.inputs[0];
  const int kept = static_cast<int>(step.shape.size());
  const AxisGroup reduced{kept, kept + reduce.axis_count};
  const AxisGroups result = rows_and_columns(step.shape);
  const Dim columns = kept > 0 ? step.shape.back() : 1;
  const Dim rows = row_count(step.shape);
  const Dim extent = product(std::span(source.shape).subspan(kept));
  const bool across =
      is_contiguous_along(source, result[1]) && !is_contiguous_along(source, reduced);
  const int lanes = lanes_dividing(across ? columns : extent,
                                   std::min(preferred_lanes(source, source.dtype()), 8));
  const Dim units = across ? rows * floor_div(columns, lanes) : rows * columns;

  int team = 1;
  if (across) {
    // Four neighbours or more keep each read a whole number of sectors.
    team = power_of_two_in(
        wanted_team(units.hint(), extent.hint(), target), 1,
        kUsualThreads / power_of_two_in(columns.hint() / lanes, 1, lanes > 1 ? 2 : 8));
  } else {
    const std::int64_t vectors = extent.hint() / lanes;
    team = power_of_two_in(std::max(wanted_team(units.hint(), vectors, target),
                                    std::min<std::int64_t>(vectors / 2, target.subgroup)),
                           1, target.most_threads);
  }
  const int threads = std::max(team, kUsualThreads);

  ShaderWriter writer(context);
  writer.define("kTeam", team);
  writer.flag("kAcross", across);
  writer.varying_size("rows", rows);
  writer.size("columns", columns);
  writer.size("extent", extent);
  write_expression(
      writer, source,
      {"Source",
       across ? AxisGroups{result[0], reduced, result[1]} : AxisGroups{{0, kept}, reduced}, lanes});
  write_result(writer, step, across ? lanes : 1);
  const bool sums_small_integers =
      reduce.reduction == Reduction::mean && is_integer(step.dtype) && size_of(step.dtype) < 8;
  writer.reduction(reduce.reduction, sums_small_integers ? DType::int64 : source.dtype());
  writer.include("reduce.glsl");
  return std::move(writer).finish(
      fmt::format("reduce {} rows, teams of {}", across ? "across" : "along", team),
      {ceil_div(units, threads / team), threads});
}

}  // namespace roost::vulkan
