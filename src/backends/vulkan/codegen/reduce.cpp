#include "backends/gpu/reduce_form.h"
#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/generators.h"

namespace roost::vulkan {

Shader reduce_shader(const Step& step, const Context& context) {
  const Target& target = context.target;
  const ReduceForm form(step);
  const int team = form.across
                       ? form.team_across(target.cores, kUsualThreads)
                       : power_of_two_in(form.wanted_team_along(target.cores, target.subgroup), 1,
                                         target.most_threads);
  const int threads = std::max(team, kUsualThreads);

  ShaderWriter writer(context);
  writer.define("kTeam", team);
  writer.flag("kAcross", form.across);
  writer.varying_size("rows", form.rows);
  writer.size("columns", form.columns);
  writer.size("extent", form.extent);
  write_expression(writer, step.inputs[0], form.source);
  write_result(writer, step, form.result_lanes());
  writer.reduction(std::get<Reduce>(step.op).reduction,
                   form.sums_in_int64 ? DType::int64 : step.inputs[0].dtype());
  writer.include("reduce.glsl");
  return std::move(writer).finish(form.description(team),
                                  {ceil_div(form.units, threads / team), threads});
}

}  // namespace roost::vulkan
