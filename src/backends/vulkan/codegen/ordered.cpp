// Scan, Sort and Scatter.
#include "backends/gpu/long_rows.h"
#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/generators.h"
#include "backends/vulkan/codegen/spelling.h"

namespace roost::vulkan {
namespace {

/// Writes what a shader needs that gives each row a team, and says how to launch it.
LaunchShape write_rows(ShaderWriter& writer, const Step& step, int lanes, int team, int teams) {
  const Expression& source = step.inputs[0];
  writer.define("kTeam", team);
  writer.varying_size("rows", row_count(step.shape));
  writer.size("columns", step.shape.back());
  write_expression(writer, source, {"Source", rows_and_columns(source.shape), lanes});
  write_result(writer, step, lanes);
  return {ceil_div(row_count(step.shape), teams), team * teams};
}

}  // namespace

Shader scan_shader(const Step& step, const Context& context) {
  const Dim& columns = step.shape.back();
  const int lanes = lanes_along_rows(step);
  const int team = team_for(floor_div(columns, lanes), kUsualThreads);
  ShaderWriter writer(context);
  const LaunchShape launch = write_rows(writer, step, lanes, team, kUsualThreads / team);
  writer.reduction(std::get<Scan>(step.op).reduction, step.dtype);
  writer.include("scan.glsl");
  return std::move(writer).finish(fmt::format("scan rows, teams of {}", team), launch);
}

Shader sort_shader(const Step& step, const Context& context) {
  const Dim& columns = step.shape.back();
  const int capacity = power_of_two_in(columns.is_constant() ? columns.hint() : kLongestSortedRow,
                                       1, kLongestSortedRow);
  const int teams = std::min(kUsualThreads / team_for(ceil_div(columns, 2), kUsualThreads),
                             kLongestSortedRow / capacity);
  const int team = kUsualThreads / teams;
  ShaderWriter writer(context);
  const LaunchShape launch = write_rows(writer, step, 1, team, teams);
  writer.define("kCapacity", capacity);
  writer.flag("kDescending", std::get<Sort>(step.op).descending);
  writer.define("Key", word_type(step.inputs[0].dtype()));
  writer.include("sort.glsl");
  return std::move(writer).finish(fmt::format("bitonic sort, teams of {}", team), launch);
}

Shader scatter_shader(const Step& step, const Context& context) {
  const Expression& updates = step.inputs[0];
  const Dim count = product(updates.shape);
  ShaderWriter writer(context);
  writer.varying_size("count", count);
  writer.base("base", step.output);
  write_expression(writer, updates, {"Updates", all_axes(updates)});
  write_expression(writer, step.inputs[1], {"Positions", all_axes(updates)});
  writer.define("kSize", size_of(step.dtype));
  writer.define("Word", word_type(step.dtype));
  writer.line("#define VALUE {0}_value\n#define BITS {0}_bits\n#define STORE store{1}",
              short_name(step.dtype), size_of(step.dtype));

  const std::optional<Reduction> reduction = std::get<Scatter>(step.op).reduction;
  if (reduction) {
    if (size_of(step.dtype) == 8) writer.require("GL_EXT_shader_atomic_int64");
    writer.flag(reduction == Reduction::sum && is_integer(step.dtype) ? "ADDS_WORDS" : "REDUCES",
                true);
    writer.combination(*reduction, step.dtype);
  }
  writer.include("scatter.glsl");
  return std::move(writer).finish(reduction ? "atomic scatter" : "scatter",
                                  {ceil_div(count, kUsualThreads)});
}

}  // namespace roost::vulkan
