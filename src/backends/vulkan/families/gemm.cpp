#include "backends/vulkan/families/gemm.h"

#include "backends/gpu/families/integer_gemm.h"
#include "backends/gpu/families/operands.h"
#include "backends/gpu/families/weight_codes.h"

namespace roost::vulkan {
namespace {

Variants variants(const Step& step, const CodegenContext& context) {
  Variants on_matrices = matrix_gemms(step, context);
  return on_matrices.empty() ? register_gemms(step, context) : on_matrices;
}

bool has_integer_bytes(Value node) {
  return multiplies_bytes(node) && is_integer(node.input(0).dtype());
}

std::optional<Absorbs> match(Value node, const Target& target) {
  return has_integer_bytes(node) ? Absorbs{.result = true} : match_gemm(node, target);
}

Value prepare(Value node, const Target& target) {
  if (const std::optional<Value> in_bytes = as_byte_gemm(node, target, prepare)) return *in_bytes;
  node = prepare_gemm(node, target);
  if (node.as<Conv>() == nullptr || !has_work(node)) return with_weight_in_lines(node, target);
  const Value filters = node.input(1);
  return layout_of(filters).is_dense() ? node : with_inputs(node, {node.input(0), copy(filters)});
}

}  // namespace

const Family kGemm = {match, variants, prepare};

Value with_weight_in_lines(Value node, const Target& /*target*/) {
  if (node.as<MatMul>() == nullptr || node.as<MatMul>()->is_quantized() || !has_work(node) ||
      !node.input(1).node().constant)
    return node;
  const Value lines = aligned_lines(move_axis(node.input(1), -1, -2));
  return with_inputs(node, {node.input(0), move_axis(lines, -1, -2)});
}

void write_gemm(ShaderWriter& writer, const Step& step, const GemmForm& form, const TileSize& tile,
                int run) {
  writer.define("kTileRows", tile.rows);
  writer.define("kTileColumns", tile.columns);
  writer.define("kTileDepth", tile.depth);
  form.write_form(writer);
  writer.result(step, lanes_dividing(form.columns, run));
  writer.include("gemm");
}

void write_code_loader(ShaderWriter& writer, const Step& step, int run) {
  writer.element(step.dtype);
  writer.define("kRun", run);
  write_codes(writer, step);
  writer.include("codes");
}

}  // namespace roost::vulkan
