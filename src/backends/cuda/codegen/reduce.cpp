#include <algorithm>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/reduce_form.h"
#include "backends/gpu/teams.h"

namespace roost::cuda {

Kernel reduce_kernel(const Step& step, const Context& context) {
  const ReduceForm form(step);
  const int cores = context.target.multiprocessors;
  LaunchShape launch{.threads = 256};
  int team = 1;
  if (form.across) {
    team = form.team_across(cores, launch.threads);
  } else {
    const std::int64_t wanted = form.wanted_team_along(cores, 32);
    team = power_of_two_in(wanted, 1, 1024);
    if (context.target.architecture >= 90) launch.cluster = power_of_two_in(wanted / 2048, 1, 8);
    launch.threads = std::max(launch.threads, team);
  }
  launch.blocks = ceil_div(form.units, launch.threads / team) * launch.cluster;

  KernelWriter writer(context);
  writer.constant("kTeam", team);
  writer.constant("kBlocksPerTeam", launch.cluster);
  writer.varying_size("rows", form.rows);
  writer.size("columns", form.columns);
  writer.size("extent", form.extent);
  write_expression(writer, step.inputs[0], form.source);
  write_result(writer, step, form.result_lanes());
  writer.include("reductions.cuh");
  writer.line("using Reduction = Reduce_{}<{}>;", name_of(std::get<Reduce>(step.op).reduction),
              form.sums_in_int64 ? "i64" : "Source::Type");
  writer.include("reduce.cuh");
  return std::move(writer).finish(
      "reduce", form.description(team * launch.cluster), launch,
      fmt::format("wait_for_inputs();\n  reduce_{}<Source>(a);", form.across ? "across" : "along"));
}

}  // namespace roost::cuda
