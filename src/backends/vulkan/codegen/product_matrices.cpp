#include <array>

#include "backends/vulkan/codegen/product.h"

namespace roost::vulkan {
namespace {

/// See shaders/product_matrices.glsl.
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
double estimate(const ProductForm& form, const MatrixPlan& plan, const Target& target) {
  constexpr double kProductsInCycle = 700;
  constexpr double kBytesInCycle = 36;
  constexpr double kReadLatency = 800;
  constexpr double kStageOverhead = 100;
  constexpr double kResultsInCycle = 8;
  const TileSize& tile = plan.tile;
  const std::int64_t rounds = tiles_in(tile_count(form, tile), target.cores);
  const int sums_in_warp = tile.rows * tile.columns / (plan.warps_down * plan.warps_across);
  const std::int64_t resident =
      std::clamp<std::int64_t>((sums_in_warp > 2048 ? 8 : 16) / plan.warps(), 1, rounds);
  const double stage = std::max({tile.rows * tile.columns * tile.depth / kProductsInCycle,
                                 (tile.rows + tile.columns) * tile.depth * 2 / kBytesInCycle,
                                 kReadLatency / plan.ahead / static_cast<double>(resident)});
  return static_cast<double>(rounds) *
         (static_cast<double>(tiles_in(form.depth, tile.depth)) * (stage + kStageOverhead) +
          tile.rows * tile.columns / kResultsInCycle +
          kReadLatency / static_cast<double>(resident));
}

// B as [*batch, column, depth], if it is in memory that way.
std::optional<Layout> right_lines(const ProductForm& form) {
  const Access* right = form.right.as_load();
  if (right == nullptr) return std::nullopt;
  const Layout& layout = right->layout;
  const int lines = form.right_batch_rank + 1;
  const std::optional<Layout> depth = as_one_axis(layout.axes(lines, layout.rank()));
  if (!depth) return std::nullopt;
  return joined(layout.axes(0, lines), *depth);
}

Shader matrix_product(const Step& step, const Context& context, const MatrixPlan& plan) {
  const ProductForm form(step);
  const Layout right = right_lines(form).value();
  ShaderWriter writer(context);
  writer.define("kWarpsDown", plan.warps_down);
  writer.define("kWarpsAcross", plan.warps_across);
  writer.define("kParts", plan.parts);
  writer.define("kAhead", plan.ahead);
  writer.define("kBuffers", plan.buffers);
  writer.base("left", step.inputs[0].as_load()->slot);
  writer.base("right", form.right.as_load()->slot);
  writer.line("Index right_start(Index batch, Index column) {{ return {} + {} + column * {}; }}",
              writer.text(right.offset), writer.walk(right.axes(0, form.right_batch_rank), "batch"),
              writer.text(right.strides[form.right_batch_rank]));
  write_product(writer, step, form, plan.tile, 8);
  writer.matrices(plan.pieces());
  writer.include("product_matrices.glsl");
  return std::move(writer).finish(
      fmt::format("cooperative matrices, tiles of {}x{}x{} for {} warps", plan.tile.rows,
                  plan.tile.columns, plan.tile.depth, plan.warps()),
      {tile_count(form, plan.tile), plan.warps() * context.target.warp()});
}

}  // namespace

Candidates matrix_products(const Step& step, const Context& context) {
  const Target& target = context.target;
  if (!uses_matrices(step.dtype, target)) return {};
  const ProductForm form(step);
  const std::optional<Layout> right = right_lines(form);
  if (form.depth.hint() == 0 || !has_aligned_left(form, step.dtype) || !right ||
      !has_aligned_lines(*right, step.dtype)) {
    return {};
  }
  std::vector<MatrixPlan> plans(kPlans.begin(), kPlans.end());
  std::erase_if(plans, [&](const MatrixPlan& plan) {
    return plan.pieces() * 16 > target.shared_bytes ||
           plan.warps() * target.warp() > target.most_threads;
  });
  std::stable_sort(plans.begin(), plans.end(), [&](const MatrixPlan& a, const MatrixPlan& b) {
    return estimate(form, a, target) < estimate(form, b, target);
  });
  return one_for_each(plans, step, context, matrix_product);
}

}  // namespace roost::vulkan
