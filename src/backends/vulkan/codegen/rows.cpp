#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/generators.h"

namespace roost::vulkan {
namespace {

constexpr int kMostHeldVectors = 4;

Shader row_shader(const Step& step, const Context& context, int team) {
  const Expression& source = step.inputs[0];
  const Dim& columns = step.shape.back();
  const int lanes = lanes_along_rows(step);
  const std::int64_t vectors = ceil_div(columns, team * lanes).hint();
  const bool holds = columns.is_constant() && vectors <= kMostHeldVectors;
  const int threads = std::max(team, kUsualThreads / 2);

  ShaderWriter writer(context);
  writer.define("kTeam", team);
  writer.define("kHeld", holds ? vectors : 0);
  writer.varying_size("rows", row_count(step.shape));
  writer.size("columns", columns);
  const auto* norm = std::get_if<Norm>(&step.op);
  if (norm != nullptr) {
    writer.flag("kCentered", norm->centered);
    writer.real("epsilon", norm->epsilon);
  } else {
    writer.define("EXP", is_narrow_float(step.dtype) ? "fast_exp" : "fn_exp");
  }
  write_expression(writer, source, {"Source", rows_and_columns(source.shape), lanes});
  write_result(writer, step, lanes);
  writer.include("rows.glsl");
  return std::move(writer).finish(
      fmt::format("{}, teams of {}{}", norm != nullptr ? "norm" : "softmax", team,
                  holds ? " that hold the row" : ""),
      {ceil_div(row_count(step.shape), threads / team), threads});
}

}  // namespace

Candidates row_shaders(const Step& step, const Context& context) {
  const Target& target = context.target;
  const Dim& columns = step.shape.back();
  const std::int64_t vectors = columns.hint() / lanes_along_rows(step);
  const int least = columns.is_constant() ? 1 : target.subgroup;
  // Small teams need fewer barriers, and large ones fill the GPU when there are few rows.
  const int small =
      power_of_two_in((vectors + kMostHeldVectors - 1) / kMostHeldVectors,
                      power_of_two_in(vectors, least, target.subgroup), target.most_threads);
  const int large = power_of_two_in(vectors, least, target.most_threads);
  std::vector<int> teams = {small};
  if (large != small) teams.push_back(large);
  if (row_count(step.shape).hint() * small < target.cores * 64) {
    std::reverse(teams.begin(), teams.end());
  }
  return one_for_each(teams, step, context, row_shader);
}

}  // namespace roost::vulkan
