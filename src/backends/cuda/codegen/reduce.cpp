#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"

namespace roost::cuda {
namespace {

int power_of_two_in(std::int64_t wanted, int low, int high) {
  return static_cast<int>(
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(wanted, low, high)));
}

// Enough threads for each result to fill the GPU, but none without a vector to read.
std::int64_t wanted_team(std::int64_t results, std::int64_t vectors, const Context& context) {
  const std::int64_t resident = std::int64_t{context.target.multiprocessors} * 1024;
  return std::min(std::max<std::int64_t>(resident / results, 1), (vectors + 1) / 2);
}

}  // namespace

Kernel reduce_kernel(const Step& step, const Context& context) {
  const Reduce& reduce = std::get<Reduce>(step.op);
  const Expression& source = step.inputs[0];
  const int kept = static_cast<int>(step.shape.size());
  const AxisGroup reduced{kept, kept + reduce.axis_count};
  const AxisGroups result = rows_and_columns(step.shape);
  const Dim columns = kept > 0 ? step.shape.back() : 1;
  const Dim rows = product(std::span(step.shape).first(result[0].end));
  const Dim extent = product(std::span(source.shape).subspan(kept));
  const bool across =
      is_contiguous_along(source, result[1]) && !is_contiguous_along(source, reduced);
  const int lanes = lanes_dividing(across ? columns : extent,
                                   std::min(preferred_lanes(source, source.dtype()), 8));

  LaunchShape launch{.threads = 256};
  int team = 1;
  if (across) {
    const Dim vectors = rows * floor_div(columns, lanes);
    // Four neighbours or more keep each read a whole number of sectors.
    team = power_of_two_in(
        wanted_team(vectors.hint(), extent.hint(), context), 1,
        launch.threads / power_of_two_in(columns.hint() / lanes, 1, lanes > 1 ? 2 : 8));
    launch.blocks = ceil_div(vectors, launch.threads / team);
  } else {
    const std::int64_t vectors = extent.hint() / lanes;
    const std::int64_t wanted = std::max(wanted_team((rows * columns).hint(), vectors, context),
                                         std::min<std::int64_t>(vectors / 2, 32));
    team = power_of_two_in(wanted, 1, 1024);
    if (context.target.architecture >= 90) launch.cluster = power_of_two_in(wanted / 2048, 1, 8);
    launch.threads = std::max(launch.threads, team);
    launch.blocks = ceil_div(rows * columns, launch.threads / team) * launch.cluster;
  }

  KernelWriter writer(context);
  writer.constant("kTeam", team);
  writer.constant("kBlocksPerTeam", launch.cluster);
  writer.varying_size("rows", rows);
  writer.size("columns", columns);
  writer.size("extent", extent);
  write_expression(
      writer, source,
      {"Source",
       across ? AxisGroups{result[0], reduced, result[1]} : AxisGroups{{0, kept}, reduced}, lanes});
  write_result(writer, step, across ? lanes : 1);
  writer.include("reductions.cuh");
  const bool sums_small_integers = reduce.reduction == Reduction::mean && is_integer(step.dtype);
  writer.line("using Reduction = Reduce_{}<{}>;", name_of(reduce.reduction),
              sums_small_integers && size_of(step.dtype) < 8 ? "i64" : "Source::Type");
  writer.include("reduce.cuh");
  const std::string_view direction = across ? "across" : "along";
  return std::move(writer).finish(
      "reduce", fmt::format("reduce {} rows, teams of {}", direction, team * launch.cluster),
      launch, fmt::format("wait_for_inputs();\n  reduce_{}<Source>(a);", direction));
}

}  // namespace roost::cuda
