#include "backends/vulkan/codegen/spelling.h"
#include "backends/vulkan/families/gemm.h"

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

// Each word holds four bytes that are neighbours along this axis.
void read_as_words(Expression& operand, int axis) {
  constexpr int kBytes = 4;
  Instruction& load = operand.code.front();
  Layout& layout = load.access.layout;
  load.dtype = DType::int32;
  layout.offset = floor_div(layout.offset, kBytes);
  for (int i = 0; i < layout.rank(); ++i) {
    Dim& size = i == axis ? layout.shape[i] : layout.strides[i];
    size = floor_div(size, kBytes);
  }
  operand.shape = layout.shape;
}

bool has_bytes(const Step& step) { return step.inputs[0].dtype() != step.dtype; }

// A GEMM of bytes is one of words, with a dot product for its multiplication.
Step in_words(Step step) {
  if (!has_bytes(step)) return step;
  const int last = static_cast<int>(step.shape.size()) - 1;
  read_as_words(step.inputs[0], last);
  read_as_words(step.inputs[1], std::holds_alternative<Conv>(step.op) ? last : last - 1);
  return step;
}

// A's slot as one long line, since gemm.glsl finds the positions.
void write_left(ShaderWriter& writer, const Step& step, const GemmForm& form) {
  const int piece = full_lanes(step.dtype);
  Expression line = step.inputs[0];
  line.shape = {2 * piece};
  line.code.front().access.layout = Layout::dense(line.shape);
  writer.expression(
      line, {"Left", all_axes(line), form.has_aligned_left(step.dtype) ? std::min(piece, 4) : 1});
}

void write_right(ShaderWriter& writer, const GemmForm& form) {
  const int rank = form.right_batch_rank;
  const AxisGroup batch{0, rank};
  const AxisGroup column{rank, rank + 1};
  const AxisGroup depth{rank + 1, static_cast<int>(form.right.shape.size())};
  const bool across =
      is_contiguous_along(form.right, column) && !is_contiguous_along(form.right, depth);
  writer.flag("kRightAcross", across);
  writer.expression(
      form.right,
      {"Right", across ? AxisGroups{batch, depth, column} : AxisGroups{batch, column, depth},
       lanes_dividing(across ? form.columns : form.depth, 4)});
}

Kernel register_gemm(const Step& stated, const CodegenContext& context, const RegisterPlan& plan) {
  const Step step = in_words(stated);
  const GemmForm form(step);
  ShaderWriter writer(context);
  std::string note = form.code_note();
  if (has_bytes(stated)) {
    const bool has_dot = context.target.spirv.integer_dot;
    note = has_dot ? " of int8, by dot products" : " of int8";
    writer.flag("kHasDot", has_dot);
    writer.flag("kLeftIsSigned", stated.inputs[0].dtype() == DType::int8);
    writer.flag("kRightIsSigned", stated.inputs[1].dtype() == DType::int8);
    writer.include("byte_dot");
  }
  writer.define("Value", register_type(step.dtype));
  writer.define("Vector", vector_type(step.dtype));
  writer.define("kOwnRows", plan.own);
  writer.define("kOwnColumns", plan.own);
  writer.define("kRunDepth", form.run_depth(step.dtype));
  writer.define("OVER_DEPTH", !context.target.is_software ? "UNROLL" : "LOOP");
  write_left(writer, step, form);
  write_gemm(writer, step, form, plan.tile, 4);
  form.codes ? write_code_loader(writer, step, 4) : write_right(writer, form);
  writer.include("gemm_registers");
  return writer.finish(
      "gemm", fmt::format("register tiles of {}x{}{}", plan.tile.rows, plan.tile.columns, note),
      {form.tile_count(plan.tile.rows, plan.tile.columns),
       plan.tile.rows * plan.tile.columns / (plan.own * plan.own)});
}

}  // namespace

Variants register_gemms(const Step& step, const CodegenContext& context) {
  const GemmForm form(step);
  // From the most reuse to the most workgroups.
  std::vector<RegisterPlan> plans = {{{64, 64, 16}}, {{32, 32, 16}}};
  if (size_of(step.dtype) <= 4 && !context.target.is_software) {
    plans.insert(plans.begin(), {{128, 128, 8}, 8});
  }
  const auto best = std::find_if(plans.begin(), plans.end() - 1, [&](const RegisterPlan& plan) {
    return form.tile_count(plan.tile.rows, plan.tile.columns).hint() >= context.target.cores &&
           2 * std::min(form.rows.hint(), form.columns.hint()) > plan.tile.rows;
  });
  std::rotate(plans.begin(), best, best + 1);
  return one_for_each(plans, step, context, register_gemm);
}

}  // namespace roost::vulkan
