// Softmax and Norm.
#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/teams.h"
#include "backends/gpu/families/family.h"

namespace roost::gpu {
namespace {

constexpr int kLargestTeam = 512;

struct RowPlan {
  int team = 1;
  int blocks = 1;
  /// Vectors in each thread's registers; 0 if the row is read again on each pass.
  int held = 0;
  bool operator==(const RowPlan&) const = default;
};

RowPlan plan_row(const Step& step, int vectors_each, const CodegenContext& context) {
  const Target& target = context.target;
  const int lanes = lanes_along_rows(step);
  const Dim vectors = floor_div(step.shape.back(), lanes);
  const int most_held = target.is_software ? 4 : std::max(32 / lanes, 1);
  const int largest = std::min(kLargestTeam, target.most_threads);
  // A row that may grow gets a whole warp.
  const int threads =
      power_of_two_in((vectors.hint() + vectors_each - 1) / vectors_each,
                      vectors.is_constant() ? 1 : target.warp, largest * target.cluster);
  RowPlan plan{.team = std::min(threads, largest)};
  plan.blocks = threads / plan.team;
  const std::int64_t held = (vectors.hint() + threads - 1) / threads;
  const bool bounded =
      vectors.is_constant() || (context.guards != nullptr && held <= most_held &&
                                context.guards->less_equal(vectors, held * threads));
  if (bounded && held <= most_held) plan.held = static_cast<int>(held);
  return plan;
}

Kernel row_kernel(const Step& step, const CodegenContext& context, const RowPlan& plan) {
  const Expression& source = step.inputs[0];
  const auto* norm = std::get_if<Norm>(&step.op);
  const Dim rows = row_count(step.shape);
  const int lanes = lanes_along_rows(step);
  const int threads = std::max(plan.team, kUsualThreads / 2);
  const auto writer = context.writer();
  writer->define("kTeam", plan.team);
  writer->define("kBlocksPerTeam", plan.blocks);
  writer->define("kHeld", plan.held);
  writer->flag("kNormalizes", norm != nullptr);
  if (norm != nullptr) {
    writer->flag("kCentered", norm->centered);
    writer->real("kEpsilon", norm->epsilon, step.dtype);
  }
  writer->flag("kFastExp", is_narrow_float(step.dtype));
  writer->varying_size("rows", rows);
  writer->size("columns", step.shape.back());
  writer->expression(source, {"Source", rows_and_columns(source.shape), lanes});
  writer->result(step, lanes);
  writer->include("rows");
  return writer->finish(
      norm != nullptr ? "norm_rows" : "softmax_rows",
      fmt::format("{} of rows {}, teams of {}", norm != nullptr ? "norm" : "softmax",
                  plan.held > 0 ? "in registers" : "streamed", plan.team * plan.blocks),
      {.blocks = ceil_div(rows, threads / plan.team) * plan.blocks,
       .threads = threads,
       .blocks_per_core = threads == kLargestTeam ? 2 : 0,
       .cluster = plan.blocks});
}

std::optional<Absorbs> match(Value node, const Target& target) {
  if (node.dtype() == DType::float64 && !target.float64_functions) return std::nullopt;
  return match_ops<true, Softmax, Norm>(node, target);
}

Variants variants(const Step& step, const CodegenContext& context) {
  const Target& target = context.target;
  const Dim& columns = step.shape.back();
  const std::int64_t rows = row_count(step.shape).hint();
  const RowPlan usual = plan_row(step, 4, context);
  std::vector<RowPlan> plans = {usual};
  // Small teams need fewer barriers, and large ones fill the GPU when there are few rows.
  if (columns.is_constant() && columns.hint() <= kLargestTeam * lanes_along_rows(step)) {
    const RowPlan large = plan_row(step, 1, context);
    if (large != usual)
      plans.insert(rows * usual.team < target.cores * 64 ? plans.begin() : plans.end(), large);
  }
  // Long rows of a narrow type take twice their size in registers, and would wait their turn for
  // them. If they fit in the cache, it is sooner to read them all at once and then again.
  if (usual.blocks > 1 && is_narrow_float(step.dtype) && std::holds_alternative<Softmax>(step.op) &&
      rows * columns.hint() * 2 <= target.cache_bytes / 2) {
    const auto share = std::bit_floor<std::uint64_t>(
        std::clamp<std::int64_t>(target.cores / rows, 1, target.cluster));
    plans.insert(plans.begin(), {target.most_threads, static_cast<int>(share)});
  }
  return one_for_each(plans, step, context, row_kernel);
}

}  // namespace

const Family kRows = {match, variants};

}  // namespace roost::gpu
