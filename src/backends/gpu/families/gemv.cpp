#include "backends/gpu/families/gemv.h"

#include <algorithm>

#include "backends/gpu/families/operands.h"
#include "backends/gpu/families/weight_codes.h"

namespace roost::gpu {
namespace {

GemvRows rows_for(DType dtype, const Dims& left, const Target& target, GemvLimit limit) {
  const Dim& depth = left.back();
  const bool fits = is_float(dtype) && dtype != DType::float64 && left.size() == 2 &&
                    depth.is_constant() && depth.hint() > 0 && depth.hint() % 8 == 0;
  return fits ? limit(dtype, depth.hint(), target) : GemvRows{};
}

bool has_few_rows(const Dims& left, const Layout& right, const GemvRows& most) {
  return most.plain > 0 && left[0].is_constant() && left[0].hint() <= most.plain && is_fixed(right);
}

}  // namespace

std::optional<Absorbs> match_gemv(Value node, const Target& target, GemvLimit limit) {
  const auto* matmul = node.as<MatMul>();
  if (matmul == nullptr || !(is_plain_contraction(node) || is_weight_only_matmul(node)))
    return std::nullopt;
  const std::optional<CodeFormat>& quantized = matmul->b_format;
  const std::span<const Value> weights = std::span(node.node().inputs).subspan(1);
  if (node.node().constant || !std::ranges::all_of(weights, is_weight)) return std::nullopt;
  const Dims& left = node.input(0).shape();
  const GemvRows most = rows_for(node.dtype(), left, target, limit);
  const bool takes = !quantized ? under_view(weights[0]).as<Constant>() != nullptr &&
                                      has_few_rows(left, layout_of(weights[0]), most)
                                : most.quantized > 0 && has_lines_of_codes(node) &&
                                      node.guards().less_equal(left[0], most.quantized);
  if (!takes) return std::nullopt;
  return Absorbs{.inputs = Absorbs::input(0), .result = true, .norm = true};
}

bool has_become_gemv(const Step& step, const CodegenContext& context, GemvLimit limit) {
  const auto* matmul = std::get_if<MatMul>(&step.op);
  if (matmul == nullptr || matmul->is_quantized()) return false;
  const Dims& left = step.inputs[0].shape;
  const Access* right = step.inputs[1].as_load();
  return right != nullptr && context.slots[right->slot].kind == Slot::Kind::constant &&
         has_few_rows(left, right->layout, rows_for(step.dtype, left, context.target, limit));
}

void write_gemv_ends(KernelWriter& writer, const Step& step) {
  const Expression& left = step.inputs[0];
  writer.expression(left, {"Left", rows_and_columns(left.shape), 8});
  const InputNorm norm = step.input_norm.value_or(InputNorm{{}, zeros_like(left)});
  writer.flag("kNormalizes", step.input_norm.has_value());
  writer.flag("kCentered", norm.norm.centered);
  writer.real("kEpsilon", norm.norm.epsilon);
  writer.expression(norm.source, {"Source", rows_and_columns(norm.source.shape), 8});
  writer.result(step, 1);
}

}  // namespace roost::gpu
