#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/product.h"
#include "backends/vulkan/codegen/spelling.h"

namespace roost::vulkan {
namespace {

struct RegisterPlan {
  TileSize tile;
  /// The side of the square of results that one thread sums.
  int own = 4;
};

std::string_view vector_type(DType dtype) {
  switch (dtype) {
    case DType::float64: return "dvec4";
    case DType::int32: return "ivec4";
    case DType::uint32: return "uvec4";
    case DType::int64: return "i64vec4";
    case DType::uint64: return "u64vec4";
    default: return "vec4";
  }
}

// A's slot as one long line, since product.glsl finds the positions.
void write_left(ShaderWriter& writer, const Step& step, const ProductForm& form) {
  const int piece = full_lanes(step.dtype);
  Expression line = step.inputs[0];
  line.shape = {2 * piece};
  line.code.front().access.layout = Layout::dense(line.shape);
  write_expression(
      writer, line,
      {"Left", all_axes(line), has_aligned_left(form, step.dtype) ? std::min(piece, 4) : 1});
}

void write_right(ShaderWriter& writer, const ProductForm& form) {
  const int rank = form.right_batch_rank;
  const AxisGroup batch{0, rank};
  const AxisGroup column{rank, rank + 1};
  const AxisGroup depth{rank + 1, static_cast<int>(form.right.shape.size())};
  const bool across =
      is_contiguous_along(form.right, column) && !is_contiguous_along(form.right, depth);
  writer.flag("kRightAcross", across);
  write_expression(
      writer, form.right,
      {"Right", across ? AxisGroups{batch, depth, column} : AxisGroups{batch, column, depth},
       lanes_dividing(across ? form.columns : form.depth, 4)});
}

Shader register_product(const Step& step, const Context& context, const RegisterPlan& plan) {
  const ProductForm form(step);
  ShaderWriter writer(context);
  writer.define("Value", register_type(step.dtype));
  writer.define("Vector", vector_type(step.dtype));
  writer.define("kOwnRows", plan.own);
  writer.define("kOwnColumns", plan.own);
  writer.define("OVER_DEPTH", context.target.unrolls ? "UNROLL" : "LOOP");
  write_left(writer, step, form);
  write_right(writer, form);
  write_product(writer, step, form, plan.tile, 4);
  writer.include("product_registers.glsl");
  return std::move(writer).finish(
      fmt::format("register tiles of {}x{}", plan.tile.rows, plan.tile.columns),
      {tile_count(form, plan.tile), plan.tile.rows * plan.tile.columns / (plan.own * plan.own)});
}

}  // namespace

Candidates register_products(const Step& step, const Context& context) {
  const ProductForm form(step);
  // From the most reuse to the most workgroups.
  std::vector<RegisterPlan> plans = {{{64, 64, 16}}, {{32, 32, 16}}};
  if (size_of(step.dtype) <= 4 && context.target.unrolls) {
    plans.insert(plans.begin(), {{128, 128, 8}, 8});
  }
  const auto best = std::find_if(plans.begin(), plans.end() - 1, [&](const RegisterPlan& plan) {
    return tile_count(form, plan.tile).hint() >= context.target.cores &&
           2 * std::min(form.rows.hint(), form.columns.hint()) > plan.tile.rows;
  });
  std::rotate(plans.begin(), best, best + 1);
  return one_for_each(plans, step, context, register_product);
}

}  // namespace roost::vulkan
