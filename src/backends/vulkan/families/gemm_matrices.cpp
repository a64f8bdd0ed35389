#include <array>

#include "backends/vulkan/families/gemm.h"

namespace roost::vulkan {
namespace {

/// See shaders/gemm_matrices.glsl.
struct MatrixPlan {
  TileSize tile;
  int warps_down = 1;
  int warps_across = 1;
  int parts = 1;
  int ahead = 1;
  int buffers = 2;

  int warps() const { return warps_down * warps_across * parts; }
  int pieces() const {
    return std::max(buffers * (tile.rows + tile.columns) * (tile.depth / 8 + 1),
                    parts * warps_down * 16 * (tile.columns / 4 + 1));
  }
};

constexpr std::array<MatrixPlan, 18> kPlans = {{
    {.tile = {128, 128, 64}, .warps_down = 2, .warps_across = 4, .buffers = 1},
    {.tile = {128, 128, 64}, .warps_down = 4, .warps_across = 4, .buffers = 1},
    {.tile = {128, 128, 64}, .warps_down = 4, .warps_across = 2, .buffers = 1},
    {.tile = {128, 128, 32}, .warps_down = 2, .warps_across = 4},
    {.tile = {128, 256, 32}, .warps_down = 2, .warps_across = 4, .buffers = 1},
    {.tile = {128, 16, 32}, .warps_down = 4},
    {.tile = {128, 64, 64}, .warps_down = 4, .warps_across = 2, .buffers = 1},
    {.tile = {64, 128, 64}, .warps_down = 2, .warps_across = 4, .buffers = 1},
    {.tile = {128, 32, 32}, .warps_down = 4},
    {.tile = {64, 64, 32}, .warps_down = 2, .warps_across = 2},
    {.tile = {64, 64, 64}, .warps_down = 2, .warps_across = 2, .parts = 2, .ahead = 2},
    {.tile = {64, 64, 128},
     .warps_down = 2,
     .warps_across = 2,
     .parts = 4,
     .ahead = 2,
     .buffers = 1},
    {.tile = {64, 32, 64}, .warps_down = 2, .parts = 2, .ahead = 2},
    {.tile = {64, 32, 128}, .warps_down = 2, .parts = 4, .ahead = 3, .buffers = 1},
    {.tile = {32, 32, 64}, .parts = 4, .ahead = 2},
    {.tile = {32, 32, 256}, .warps_across = 2, .parts = 8, .ahead = 3, .buffers = 1},
    {.tile = {32, 16, 256}, .parts = 8, .ahead = 3, .buffers = 1},
    {.tile = {16, 16, 256}, .parts = 8, .ahead = 4},
}};

// A rough time in cycles, to put the plans in order: a core multiplies, reads and waits for reads,
// and the slowest of the three counts.
double estimate(const GemmForm& form, const MatrixPlan& plan, const Target& target) {
  // The factors are fitted to what these shaders reach on an H100.
  const double products = target.rates.mma * 0.64;
  const double latency = target.rates.latency * 0.89;
  constexpr double kStageOverhead = 100;
  const double results = target.rates.store / 3;
  const TileSize& tile = plan.tile;
  const std::int64_t rounds = tiles_in(form.tile_count(tile.rows, tile.columns), target.cores);
  const int sums_in_warp = tile.rows * tile.columns / (plan.warps_down * plan.warps_across);
  const std::int64_t resident =
      std::clamp<std::int64_t>((sums_in_warp > 2048 ? 8 : 16) / plan.warps(), 1, rounds);
  const double stage = std::max({tile.rows * tile.columns * tile.depth / products,
                                 (tile.rows + tile.columns) * tile.depth * 2 / target.rates.fetch,
                                 latency / plan.ahead / static_cast<double>(resident)});
  return static_cast<double>(rounds) *
         (static_cast<double>(tiles_in(form.depth, tile.depth)) * (stage + kStageOverhead) +
          tile.rows * tile.columns / results + latency / static_cast<double>(resident));
}

void write_right(ShaderWriter& writer, const GemmForm& form) {
  const Layout right = form.right_lines().value();
  writer.pointer("right", {form.right.as_load()->slot}, form.right.dtype());
  writer.line("Index right_start(Index batch, Index column) {{ return {} + {} + column * {}; }}",
              writer.text(right.offset), writer.walk(right.axes(0, form.right_batch_rank), "batch"),
              writer.text(right.strides[form.right_batch_rank]));
}

Kernel matrix_gemm(const Step& step, const CodegenContext& context, const MatrixPlan& plan) {
  const GemmForm form(step);
  ShaderWriter writer(context);
  writer.define("kWarpsDown", plan.warps_down);
  writer.define("kWarpsAcross", plan.warps_across);
  writer.define("kParts", plan.parts);
  writer.define("kAhead", plan.ahead);
  writer.define("kBuffers", plan.buffers);
  writer.pointer("left", {step.inputs[0].as_load()->slot}, step.dtype);
  write_gemm(writer, step, form, plan.tile, 8);
  form.codes ? write_code_loader(writer, step, 8) : write_right(writer, form);
  writer.matrices(plan.pieces());
  writer.include("gemm_matrices");
  return writer.finish(
      "gemm",
      fmt::format("cooperative matrices, tiles of {}x{}x{}{} for {} warps", plan.tile.rows,
                  plan.tile.columns, plan.tile.depth, form.code_note(), plan.warps()),
      {form.tile_count(plan.tile.rows, plan.tile.columns),
       plan.warps() * matrix_threads(context.target)});
}

}  // namespace

Variants matrix_gemms(const Step& step, const CodegenContext& context) {
  const Target& target = context.target;
  if (!target.uses_tensor_cores(step.dtype)) return {};
  const GemmForm form(step);
  const std::optional<Layout> right = form.right_lines();
  if (form.depth.hint() == 0 || !form.has_aligned_left(step.dtype) || !right ||
      !has_aligned_lines(*right, form.right.dtype())) {
    return {};
  }
  std::vector<MatrixPlan> plans(kPlans.begin(), kPlans.end());
  const int codebook_bytes = form.codes && form.codes->codebook ? sizeof(*form.codes->codebook) : 0;
  std::erase_if(plans, [&](const MatrixPlan& plan) {
    return plan.pieces() * 16 + codebook_bytes > target.shared_bytes ||
           plan.warps() * matrix_threads(target) > target.most_threads;
  });
  std::stable_sort(plans.begin(), plans.end(), [&](const MatrixPlan& a, const MatrixPlan& b) {
    return estimate(form, a, target) < estimate(form, b, target);
  });
  return one_for_each(plans, step, context, matrix_gemm);
}

}  // namespace roost::vulkan
