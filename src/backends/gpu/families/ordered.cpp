// Scan and Sort.
#include <algorithm>

#include "backends/gpu/codegen/teams.h"
#include "backends/gpu/families/family.h"
#include "backends/gpu/families/long_rows.h"
#include "tensor/fail.h"

namespace roost::gpu {
namespace {

/// Writes what a kernel needs that gives each row a team, and says how to launch it.
LaunchShape write_rows(KernelWriter& writer, const Step& step, int lanes, int team, int teams) {
  const Expression& source = step.inputs[0];
  const Dim rows = row_count(step.shape);
  writer.define("kTeam", team);
  writer.varying_size("rows", rows);
  writer.size("columns", step.shape.back());
  writer.expression(source, {"Source", rows_and_columns(source.shape), lanes});
  writer.result(step, lanes);
  return {ceil_div(rows, teams), team * teams};
}

Kernel scan_kernel(const Step& step, const CodegenContext& context) {
  const int lanes = lanes_along_rows(step);
  const int team =
      team_for(floor_div(step.shape.back(), lanes), std::min(512, context.target.most_threads));
  const auto writer = context.writer();
  const LaunchShape launch =
      write_rows(*writer, step, lanes, team, std::max(kUsualThreads / team, 1));
  writer->reduction(std::get<Scan>(step.op).reduction, step.dtype);
  writer->include("scan");
  return writer->finish("scan", fmt::format("scan rows, teams of {}", team), launch);
}

Kernel sort_kernel(const Step& step, const CodegenContext& context) {
  const Dim& columns = step.shape.back();
  if (columns.hint() > kLongestSortedRow) {
    fail("internal error: a row of {} is too long for one sort", columns.hint());
  }
  const int capacity = power_of_two_in(columns.is_constant() ? columns.hint() : kLongestSortedRow,
                                       1, kLongestSortedRow);
  const int wanted = team_for(ceil_div(columns, 2), context.target.most_threads);
  const int teams = std::clamp(kUsualThreads / wanted, 1, kLongestSortedRow / capacity);
  const int team = std::max(wanted, kUsualThreads / teams);
  const auto writer = context.writer();
  const LaunchShape launch = write_rows(*writer, step, 1, team, teams);
  writer->define("kCapacity", capacity);
  writer->flag("kDescending", std::get<Sort>(step.op).descending);
  writer->element(step.inputs[0].dtype());
  writer->include("sort");
  return writer->finish("sort", fmt::format("bitonic sort, teams of {}", team), launch);
}

Value prepare(Value node, const Target& /*target*/) { return split_long_rows(node).value_or(node); }

}  // namespace

const Family kScan = {match_ops<true, Scan>, one_variant<scan_kernel>, prepare};
const Family kSort = {match_ops<true, Sort>, one_variant<sort_kernel>, prepare};

}  // namespace roost::gpu
