#include "backends/cpu/coded_gemm.h"

#include "graph/quantized/chosen_codes.h"
#include "graph/quantized/operands.h"
#include "graph/quantized/weight_codes.h"

namespace roost::cpu {
namespace {

Value with_byte_zero_points(Value node) {
  if (node.rank() != 2) return node;
  const ContractionOperands in(node.node());
  const std::optional<Value> bytes =
      in.b.zero_points ? bytes_under(*in.b.zero_points) : std::nullopt;
  if (!bytes || bytes->dtype() != DType::uint8) return node;
  Values inputs = node.node().inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (in.op.operands[i] == Contraction::Operand::b_zero_points) inputs[i] = *bytes;
  }
  return node.graph().add(node.node().op, std::move(inputs), node.dtype(), node.shape());
}

}  // namespace

bool suits_coded_gemm(Value node) {
  if (node.as<MatMul>() == nullptr || (node.rank() != 2 && !chosen_codes_of(node))) return false;
  const ContractionOperands in(node.node());
  const Factor& b = in.b;
  if (in.a.format || !b.format || !b.scales || b.values.dtype() != DType::uint8) return false;
  const auto is_narrow_float = [](Value x) { return accumulator_for(x.dtype()) == DType::float32; };
  const bool suits_zero =
      b.zero_points ? is_narrow_float(*b.zero_points) || b.zero_points->dtype() == DType::uint8
                    : b.format->codebook || b.format->zero_point == 1 << (b.format->bits - 1);
  return suits_zero && is_narrow_float(node) &&
         (b.scales->dtype() == node.dtype() || b.scales->dtype() == DType::float32) &&
         b.format->block * b.format->bits % kWordBits == 0 && in.a.values.dim(-1).hint() > 0;
}

Value with_small_weights(Value node) {
  if (suits_coded_gemm(node)) return with_byte_zero_points(node);
  const std::optional<Factor> codes = weight_codes(node);
  return codes ? times_codes(node, *codes) : node;
}

}  // namespace roost::cpu
