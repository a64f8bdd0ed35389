#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/packing.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/recurrent.h"

namespace roost::onnx {
namespace {

int bits_of(const OpContext& op) {
  const std::int64_t bits = op.attribute("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits must be 2, 4 or 8, but is {}", bits);
  return static_cast<int>(bits);
}

Value middle_code(Graph& graph, int bits) {
  return scalar(graph, DType::uint8, Scalar::of_integer(1 << (bits - 1)));
}

Value matmul_nbits(OpContext& op) {
  if (op.has_input(4)) fail("g_idx is not supported");
  refuse_flag(op, "weight_prepacked");
  const Value a = op.input(0);
  const int bits = bits_of(op);
  const Dim depth = op.count("K");
  const Dim columns = op.count("N");
  const Dim block = op.count("block_size");
  const Dim blocks = ceil_div(depth, block);
  const auto per_block = [&](Value x) { return reshape(x, {columns, blocks}); };
  std::optional<Value> zero_points = op.optional_input(3);
  if (zero_points && zero_points->dtype() == DType::uint8) {
    zero_points =
        unpack_fields(reshape(*zero_points, {columns, ceil_div(blocks * bits, 8)}), bits, blocks);
  }
  if (zero_points) zero_points = per_block(*zero_points);
  const Dim block_bits = block * bits;
  if (block_bits.hint() % 8 != 0) fail("a block of {} codes is not whole bytes", block.hint());
  if (a.rank() == 0 || !op.guards().equal(a.dim(-1), depth)) {
    fail("input {} does not end in K = {}", shape_text(a), depth.hint());
  }
  if (op.input(1).dtype() != DType::uint8) {
    fail("B must be uint8, not {}", name_of(op.input(1).dtype()));
  }
  require_float(a, "A");
  Factor lines = reshape(op.input(1), {columns, blocks * (block_bits.hint() / 8)});
  lines.format = CodeFormat{bits, block.hint(), 1 << (bits - 1)};
  lines.scales = cast(per_block(op.input(2)), a.dtype());
  if (zero_points) lines.zero_points = cast(*zero_points, a.dtype());
  const Factor b = with_parts(lines, [](Value part) { return move_axis(part, 0, 1); });
  return plus_input(matmul(pad_axis(a, -1, 0, blocks * block - depth), b), op, 5);
}

// Only the rows that are asked for are unpacked and scaled.
Value gather_block_quantized(OpContext& op) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const int gather_axis = checked_axis(op.attribute("gather_axis", 0), data.rank());
  const int quantize_axis = checked_axis(op.attribute("quantize_axis", 1), data.rank());
  const std::int64_t block = op.attribute("block_size", 128);
  if (block < 1) fail("block_size must be at least 1, but is {}", block);
  // 4-bit types are unpacked on reading. Plain uint8 packs its codes along the last axis.
  const bool packed = data.dtype() == DType::uint8 && !op.input_type(0).widened;
  if (packed && (quantize_axis != data.rank() - 1 || gather_axis == quantize_axis)) {
    fail("packed data must be quantized along its last axis, and gathered along another");
  }
  const bool same_axis = gather_axis == quantize_axis;
  const auto rows = [&](Value x) { return same_axis ? x : take(x, gather_axis, indices); };
  Value codes = rows(data);
  const Value scales = rows(op.input(2, data.rank()));
  std::optional<Value> zero_points;
  if (op.has_input(3)) zero_points = rows(op.input(3, data.rank()));
  if (packed) {
    const int bits = bits_of(op);
    codes = unpack_fields(codes, bits, codes.dim(-1) * (8 / bits));
    zero_points = zero_points ? unpack_fields(*zero_points, bits, scales.dim(-1))
                              : middle_code(op.graph(), bits);
  }
  const int axis = quantize_axis > gather_axis ? quantize_axis + indices.rank() - 1 : quantize_axis;
  const Value y = cast(dequantize(codes, scales, zero_points, {axis, block}), scales.dtype());
  return same_axis ? take(y, gather_axis, indices) : y;
}

Value dynamic_quantize_matmul(OpContext& op) {
  return plus_input(dynamic_matmul(op.input(0), op.input(1), op.input(2), op.optional_input(3)), op,
                    4);
}

Value matmul_integer_to_float(OpContext& op) {
  if (op.has_input(4) && !holds_one_number(op.input(4))) {
    fail("a_zero_point must be one number, but has shape {}", shape_text(op.input(4)));
  }
  const Value sums =
      integer_matmul(op.input(0), op.optional_input(4), op.input(1), op.optional_input(5));
  const Value scale = widen(op.input(2)) * widen(op.input(3));
  return plus_input(cast(cast(sums, scale.dtype()) * scale, op.input(2).dtype()), op, 6);
}

}  // namespace

OpFamily microsoft_quantization_ops() {
  return {"Quantization",
          {
              {"DequantizeLinear", 1, dequantize_linear},
              {"DynamicQuantizeLSTM", 1, dynamic_quantize_lstm, kUnrolledNote},
              {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul},
              {"GatherBlockQuantized", 1, gather_block_quantized,
               "An index out of range is an error. No block_size of 0, and no scales that "
               "broadcast."},
              {"MatMulIntegerToFloat", 1, matmul_integer_to_float},
              {"MatMulNBits", 1, matmul_nbits,
               "2, 4 or 8 bits; no g_idx. `accuracy_level` has no effect."},
              {"QuantizeLinear", 1, quantize_linear},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
