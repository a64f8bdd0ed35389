#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/teams.h"

namespace roost::cuda {
namespace {

constexpr int kLargestTeam = 512;

struct RowPlan {
  int team = 1;
  int blocks = 1;
  /// Vectors in each thread's registers; 0 if the row is read again on each pass.
  int held = 0;
};

RowPlan plan_row(const Dim& vectors, int lanes, int vectors_each, const Context& context) {
  const int most_held = std::max(32 / lanes, 1);
  const int most_blocks = context.target.architecture >= 90 ? 8 : 1;
  const int threads = power_of_two_in((vectors.hint() + vectors_each - 1) / vectors_each, 1,
                                      kLargestTeam * most_blocks);
  RowPlan plan{.team = std::min(threads, kLargestTeam)};
  plan.blocks = threads / plan.team;
  const std::int64_t members = std::int64_t{plan.team} * plan.blocks;
  const std::int64_t held = (vectors.hint() + members - 1) / members;
  const bool bounded =
      vectors.is_constant() || (context.guards != nullptr && held <= most_held &&
                                context.guards->less_equal(vectors, held * members));
  if (bounded && held <= most_held) plan.held = static_cast<int>(held);
  return plan;
}

Kernel row_kernel(const Step& step, const Context& context, int lanes, const RowPlan& plan) {
  const Expression& source = step.inputs[0];
  const Dim rows = row_count(step.shape);
  const int threads = std::max(plan.team, 128);
  KernelWriter writer(context);
  writer.constant("kTeam", plan.team);
  writer.constant("kBlocksPerTeam", plan.blocks);
  writer.constant("kHeld", plan.held);
  writer.varying_size("rows", rows);
  writer.size("columns", step.shape.back());
  write_expression(writer, source, {"Source", rows_and_columns(source.shape), lanes});
  write_result(writer, step, lanes);
  writer.include("rows.cuh");

  const auto* norm = std::get_if<Norm>(&step.op);
  const std::string call =
      norm != nullptr ? fmt::format("norm<{}>(a, {});", norm->centered,
                                    literal_text(step.dtype, Scalar::of_real(norm->epsilon)))
                      : fmt::format("softmax<{}>(a);", is_narrow_float(step.dtype));
  return std::move(writer).finish(
      norm != nullptr ? "norm_rows" : "softmax_rows",
      fmt::format("rows {}, teams of {}", plan.held > 0 ? "in registers" : "streamed",
                  plan.team * plan.blocks),
      {.blocks = ceil_div(rows, threads / plan.team) * plan.blocks,
       .threads = threads,
       .blocks_per_multiprocessor = threads == kLargestTeam ? 2 : 0,
       .cluster = plan.blocks},
      "wait_for_inputs();\n  " + call);
}

}  // namespace

std::vector<Kernel> row_kernels(const Step& step, const Context& context) {
  const Dim& columns = step.shape.back();
  const int lanes = lanes_along_rows(step);
  const Dim vectors = floor_div(columns, lanes);
  std::vector<Kernel> kernels = {
      row_kernel(step, context, lanes, plan_row(vectors, lanes, 4, context))};
  // With few rows, more threads on each may finish sooner.
  if (columns.is_constant() && vectors.hint() <= kLargestTeam) {
    kernels.push_back(row_kernel(step, context, lanes, plan_row(vectors, lanes, 1, context)));
  }
  // Long rows of a narrow type take twice their size in registers, and would wait their turn for
  // them. If they fit in the cache, it is sooner to read them all at once and then again.
  constexpr std::int64_t kCachedBytes = 24 << 20;
  const std::int64_t rows = product(step.shape).hint() / columns.hint();
  if (plan_row(vectors, lanes, 4, context).blocks > 1 && is_narrow_float(step.dtype) &&
      rows * columns.hint() * 2 <= kCachedBytes && std::holds_alternative<Softmax>(step.op)) {
    const auto share = std::bit_floor<std::uint64_t>(
        std::clamp<std::int64_t>(context.target.multiprocessors / rows, 1, 8));
    kernels.insert(kernels.begin(),
                   row_kernel(step, context, lanes, {1024, static_cast<int>(share)}));
  }
  return kernels;
}

}  // namespace roost::cuda
