// Scan, Sort and Scatter.
#include <algorithm>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/long_rows.h"
#include "backends/gpu/teams.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

constexpr int kUsualThreads = 256;

std::string_view word_type(DType dtype) { return size_of(dtype) == 8 ? "u64" : "u32"; }

/// Writes what a kernel needs that gives each row a team, and says how to launch it.
LaunchShape write_rows(KernelWriter& writer, const Step& step, int lanes, int team, int threads) {
  const Expression& source = step.inputs[0];
  const Dim rows = row_count(step.shape);
  writer.constant("kTeam", team);
  writer.varying_size("rows", rows);
  writer.size("columns", step.shape.back());
  write_expression(writer, source, {"Source", rows_and_columns(source.shape), lanes});
  write_result(writer, step, lanes);
  return {.blocks = ceil_div(rows, threads / team), .threads = threads};
}

}  // namespace

Kernel scan_kernel(const Step& step, const Context& context) {
  const Dim& columns = step.shape.back();
  const int lanes =
      lanes_dividing(columns, std::min(preferred_lanes(step.inputs[0], step.dtype), 8));
  const int team = team_for(floor_div(columns, lanes), 512);
  KernelWriter writer(context);
  const LaunchShape launch = write_rows(writer, step, lanes, team, std::max(team, kUsualThreads));
  writer.include("reductions.cuh");
  writer.line("using Reduction = Reduce_{}<Source::Type>;",
              name_of(std::get<Scan>(step.op).reduction));
  writer.include("scan.cuh");
  return std::move(writer).finish("scan", fmt::format("scan rows, teams of {}", team), launch,
                                  "wait_for_inputs();\n  scan_rows(a);");
}

Kernel sort_kernel(const Step& step, const Context& context) {
  const Dim& columns = step.shape.back();
  if (columns.hint() > kLongestSortedRow) {
    fail("internal error: a row of {} is too long for one sort", columns.hint());
  }
  const int capacity = columns.is_constant() ? power_of_two_in(columns.hint(), 1, kLongestSortedRow)
                                             : kLongestSortedRow;
  const int team = team_for(ceil_div(columns, 2), kLongestSortedRow / 2);
  const int teams = std::clamp(kUsualThreads / team, 1, kLongestSortedRow / capacity);
  KernelWriter writer(context);
  const LaunchShape launch = write_rows(writer, step, 1, team, team * teams);
  writer.constant("kCapacity", capacity);
  writer.flag("kDescending", std::get<Sort>(step.op).descending);
  writer.line("using Key = {};", word_type(step.inputs[0].dtype()));
  writer.include("sort.cuh");
  return std::move(writer).finish("sort", fmt::format("bitonic sort, teams of {}", team), launch,
                                  "wait_for_inputs();\n  sort_rows(a);");
}

Kernel scatter_kernel(const Step& step, const Context& context) {
  const Dims& shape = step.inputs[0].shape;
  const AxisGroups flat = {{0, static_cast<int>(shape.size())}};
  KernelWriter writer(context);
  writer.varying_size("count", product(shape));
  writer.varying_size("cells", product(step.shape));
  write_expression(writer, step.inputs[0], {"Updates", flat});
  write_expression(writer, step.inputs[1], {"Positions", flat});
  writer.include("scatter.cuh");

  const std::optional<Reduction> reduction = std::get<Scatter>(step.op).reduction;
  std::string callee = "scatter_replacing";
  if (reduction == Reduction::sum) {
    callee = "scatter_adding";
  } else if (reduction) {
    callee = fmt::format("scatter_combining<Reduce_{}<Updates::Type>, {}>", name_of(*reduction),
                         word_type(step.dtype));
  }
  const std::string statements = fmt::format("wait_for_inputs();\n  {}(a, {});", callee,
                                             writer.address({step.output}, step.dtype));
  return std::move(writer).finish(
      "scatter", reduction ? "atomic scatter" : "scatter",
      {.blocks = ceil_div(product(shape), kUsualThreads), .threads = kUsualThreads}, statements);
}

}  // namespace roost::cuda
