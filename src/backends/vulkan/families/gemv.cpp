#include <algorithm>

#include "backends/gpu/families/weight_codes.h"
#include "backends/vulkan/families/gemm.h"

namespace roost::vulkan {
namespace {

constexpr std::int64_t kFewRows = 4;

/// See shaders/gemv.glsl.
struct GemvPlan {
  int team = 1;
  int lines = 1;
  int threads = kUsualThreads;

  int lines_in_block() const { return threads / team * lines; }
};

// How many weights one read brings.
int run_of(const Step& step) {
  const std::optional<CodeFormat>& format = std::get<MatMul>(step.op).b_format;
  return format ? std::min({128 / format->bits, scale_run(*format), 32}) : 8;
}

// Each row's part of a run takes registers, so a workgroup has few of the rows.
int rows_in_block(const Step& step) {
  const Dim& rows = step.shape[0];
  return rows.is_constant()
             ? static_cast<int>(std::min<std::int64_t>(rows.hint(), 32 / run_of(step)))
             : 1;
}

void write_weights(ShaderWriter& writer, const Step& step) {
  if (std::get<MatMul>(step.op).b_format) {
    writer.size("depth", step.inputs[0].shape[1]);
    write_code_loader(writer, step, run_of(step));
  } else {
    writer.define("kRun", run_of(step));
    writer.expression(step.inputs[1], {"Weight", {{1, 2}, {0, 1}}, run_of(step)});
  }
}

Kernel gemv_shader(const Step& step, const CodegenContext& context, const GemvPlan& plan) {
  const Expression& left = step.inputs[0];
  const std::int64_t depth = left.shape[1].hint();
  const int rows = rows_in_block(step);
  ShaderWriter writer(context);
  writer.define("kDepth", depth);
  writer.define("kRows", rows);
  writer.define("kTeam", plan.team);
  writer.define("kLines", plan.lines);
  writer.define("OVER_STEPS", !context.target.is_software && depth <= 4 * plan.team * run_of(step)
                                  ? "UNROLL"
                                  : "LOOP");
  writer.size("rows", step.shape[0]);
  writer.size("columns", step.shape[1]);
  write_weights(writer, step);
  write_gemv_ends(writer, step);
  writer.include("gemv");
  return writer.finish(
      "gemv", fmt::format("GEMV, {} lines for each team of {}", plan.lines, plan.team),
      {ceil_div(step.shape[0], rows) * ceil_div(step.shape[1], plan.lines_in_block()),
       plan.threads});
}

GemvRows most_rows(DType /*dtype*/, std::int64_t /*depth*/, const Target& /*target*/) {
  return {.plain = kFewRows, .quantized = 8};
}

Variants variants(const Step& step, const CodegenContext& context) {
  const std::int64_t runs = step.inputs[0].shape[1].hint() / run_of(step);
  const int widest = power_of_two_in(runs, 1, kUsualThreads);
  std::vector<GemvPlan> plans;
  for (const int team : {widest, widest / 2, widest / 4}) {
    for (const int lines : {8, 4, 2, 1}) {
      // A pair of lines must be in one block.
      if (step.takes_pairs && team == kUsualThreads && lines == 1) continue;
      // Each result needs a thread to finish it.
      if (team >= lines * rows_in_block(step) && (lines <= 2 || !context.target.is_software)) {
        plans.push_back({team, lines});
      }
    }
  }
  if (plans.empty()) plans.push_back({static_cast<int>(kFewRows), 1});
  // The best keep every core busy with as many lines for each thread as that allows.
  std::stable_partition(plans.begin(), plans.end(), [&](const GemvPlan& plan) {
    return step.shape[1].hint() >= plan.lines_in_block() * context.target.cores;
  });
  return one_for_each(plans, step, context, gemv_shader);
}

}  // namespace

const Family kGemv = gemv_family<most_rows>(variants, with_weight_in_lines);

}  // namespace roost::vulkan
