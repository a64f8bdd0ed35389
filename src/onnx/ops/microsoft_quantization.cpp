#include <algorithm>
#include <array>
#include <numeric>

#include "graph/quantized/operands.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/gguf.h"
#include "onnx/ops/packing.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/recurrent.h"
#include "onnx/scope.h"

namespace roost::onnx {
namespace {

// Loading has refused any but 2, 4 and 8.
int bits_of(const OpContext& op) { return static_cast<int>(op.attribute("bits", 4)); }

Value middle_code(Graph& graph, int bits) {
  return scalar(graph, DType::uint8, Scalar::of_integer(1 << (bits - 1)));
}

// GPTQ's act-order gives each row of the matrix a block of its own choice. If that only shuffles
// the rows, these are the positions that put each block together again.
std::optional<Value> order_by_block(Value groups, std::int64_t block) {
  if (!groups.node().constant) return std::nullopt;
  Graph& graph = groups.graph();
  const Value order = sort_positions(groups, 0);
  const Value sorted = cast(take(groups, 0, order), DType::int64);
  const Value expected = iota(graph, groups.dim(0)) / dim_like(sorted, block);
  return fixed_integer(reduce(equal(sorted, expected), Reduction::min, {0})) != 0
             ? std::optional(order)
             : std::nullopt;
}

// The codes of each line in another order, and packed as before.
Value reordered(Value lines, int bits, Value order) {
  const std::int64_t per_byte = 8 / bits;
  const Dim count = lines.dim(1) * per_byte;
  const Value codes =
      pad_axis(take(unpack_fields(lines, bits, count), 1, order), 1, 0, count - order.dim(0));
  Values fields;
  for (int i = 0; i < per_byte; ++i) {
    fields.push_back(
        map(Function::shift_left, slice(codes, 1, i, lines.dim(1), per_byte), i * bits));
  }
  return combine(Function::bit_or, fields);
}

// With blocks of any size, which no kernel takes.
Value dequantized_by_group(const Factor& lines, Value groups) {
  const CodeFormat& format = lines.format.value();
  const auto spread = [&](Value x) { return take(x, 1, groups, {.from_end = false}); };
  const Value scales = spread(lines.scales.value());
  const Value codes = cast(unpack_fields(lines.values, format.bits, groups.dim(0)), scales.dtype());
  return (lines.zero_points ? codes - spread(*lines.zero_points) : codes - format.zero_point) *
         scales;
}

// bitsandbytes' two codebooks. Its first code is in the high half of a byte.
Value matmul_bnb4(OpContext& op) {
  constexpr std::array<float, 16> kFloat4 = {
      0, 1 / 192.0F,  2 / 3.0F,  1,  1 / 3.0F,  0.5F,  1 / 6.0F,  0.25F,
      0, -1 / 192.0F, -2 / 3.0F, -1, -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F};
  constexpr std::array<float, 16> kNormal4 = {
      -1,           -0.6961928F,  -0.52507305F,  -0.39491749F,
      -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
      0.44070983F,  0.562617F,    0.72295684F,   1};
  const Value a = op.input(0);
  require_float(a, "A");
  const Dims shape = {op.count("N"), op.count("K")};
  const Dim count = element_count(shape);
  const std::int64_t block = op.count("block_size");
  const Dim blocks = ceil_div(count, block);
  Value bytes = op.input(1, 1);
  if (bytes.dtype() != DType::uint8) fail("B must be uint8, not {}", name_of(bytes.dtype()));
  require_shape(bytes, {ceil_div(count, 2)}, "B");
  require_shape(op.input(2), {blocks}, "absmax");
  const Dim block_bytes = divide_evenly(op.guards(), block, 2);
  bytes = map(Function::shift_right, bytes, 4) | map(Function::shift_left, bytes, 4);
  const Value scales = unsqueeze(cast(op.input(2), a.dtype()), 1);
  CodeFormat format{
      .bits = 4, .block = block, .codebook = op.flag("quant_type") ? kNormal4 : kFloat4};

  // Blocks run on from one line into the next. Equal parts of them do not, and repeat the scale.
  constexpr std::int64_t kShortestPart = 16;
  const std::int64_t part = std::gcd(block, op.count("K"));
  const bool is_transposed = op.flag("transB", true);
  if (is_transposed && part % kShortestPart == 0) {
    if (a.rank() == 0 || !op.guards().equal(a.dim(-1), shape[1])) {
      fail("input {} does not end in K = {}", shape_text(a), op.count("K"));
    }
    const Dims parts = {shape[0], op.count("K") / part};
    const Value repeated = merge_axes(broadcast_to(scales, {blocks, block / part}), 0, 2);
    format.block = part;
    Factor lines = reshape(bytes, {shape[0], op.count("K") / 2});
    lines.format = format;
    lines.scales = reshape(
        part == block ? scales : map(Function::copy, slice(repeated, 0, 0, element_count(parts))),
        parts);
    return matmul(a, with_parts(lines, [](Value x) { return move_axis(x, 0, 1); }));
  }
  bytes = padded(bytes, 0, blocks * block_bytes);
  // Only a plain constant stays packed.
  if (bytes.node().constant) bytes = constant(op.graph(), op.graph().fix(bytes));
  Factor all = reshape(bytes, {blocks, block_bytes});
  all.format = format;
  all.scales = scales;
  const Value b = reshape(slice(merge_axes(dequantized(all, a.dtype()), 0, 2), 0, 0, count), shape);
  return matmul(a, is_transposed ? move_axis(b, 0, 1) : b);
}

// Lets a kernel round each block of the floats to int8, and sum it as integers.
Value allowing_int8(Value product) {
  const Value node = under_view(product);
  if (!is_weight_only_matmul(node) || node.dtype() == DType::float64) return product;
  MatMul op = *node.as<MatMul>();
  op.accumulator = DType::int32;
  return view(node.graph().add(op, node.node().inputs, node.dtype(), node.shape()),
              layout_of(product));
}

Value matmul_nbits(OpContext& op) {
  Value a = op.input(0);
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
  if (const std::optional<Value> given = op.optional_input(4)) {
    // It may be padded to whole blocks.
    const bool is_padded = given->rank() == 1 && given->dim(0) == blocks * block;
    const Value groups = is_padded ? slice(*given, 0, 0, depth) : *given;
    require_shape(groups, {depth}, "g_idx");
    const std::optional<Value> order = order_by_block(groups, block.hint());
    if (!order)
      return plus_input(matmul(a, move_axis(dequantized_by_group(lines, groups), 0, 1)), op, 5);
    a = take(a, -1, *order, {.checked = false});
    lines.values = reordered(lines.values, bits, *order);
  }
  const Factor b = with_parts(lines, [](Value part) { return move_axis(part, 0, 1); });
  const Value product = matmul(pad_axis(a, -1, 0, blocks * block - depth), b);
  constexpr int kInt8Level = 4;
  const bool is_allowed = op.attribute("accuracy_level", 0) == kInt8Level;
  return plus_input(is_allowed ? allowing_int8(product) : product, op, 5);
}

// Only the rows that are asked for are unpacked and scaled.
Value gather_block_quantized(OpContext& op) {
  const Value data = op.input(0);
  const Value indices = op.input(1);
  const int gather_axis = checked_axis(op.attribute("gather_axis", 0), data.rank());
  const int quantize_axis = checked_axis(op.attribute("quantize_axis", 1), data.rank());
  std::int64_t block = op.attribute("block_size", 128);
  if (block < 0) fail("block_size cannot be {}", block);
  // 4-bit types are unpacked on reading. Plain uint8 packs its codes along the last axis.
  const bool packed = data.dtype() == DType::uint8 && !op.input_type(0).widened;
  if (packed && (quantize_axis != data.rank() - 1 || gather_axis == quantize_axis)) {
    fail("packed data must be quantized along its last axis, and gathered along another");
  }
  const bool same_axis = gather_axis == quantize_axis;
  const auto rows = [&](Value x) { return same_axis ? x : take(x, gather_axis, indices); };
  Value codes = rows(data);
  // With 0 the whole axis is one block. On the other axes a scale may stand for all.
  if (block == 0) block = std::max<std::int64_t>(op.guards().fix(data.dim(quantize_axis)), 1);
  Dims scale_shape = data.shape();
  scale_shape[quantize_axis] = op.input(2, data.rank()).dim(quantize_axis);
  const Value scales = rows(broadcast_to(op.input(2), scale_shape));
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
  const Value a = op.input(0);
  const int first_axis = op.scope().trace().pads_on_left ? std::max(a.rank() - 1, 0) : 0;
  return plus_input(dynamic_matmul(a, op.input(1), op.input(2), op.optional_input(3), first_axis),
                    op, 4);
}

Value matmul_integer_to_float(OpContext& op) {
  if (op.has_input(4) && !op.scope().trace().pads_on_left && !holds_one_number(op.input(4))) {
    fail("a_zero_point must be one number, but has shape {}", shape_text(op.input(4)));
  }
  const Value sums =
      integer_matmul(op.input(0), op.optional_input(4), op.input(1), op.optional_input(5));
  const Value scale = widen(op.input(2)) * widen(op.input(3));
  return plus_input(cast(cast(sums, scale.dtype()) * scale, op.input(2).dtype()), op, 6);
}

}  // namespace

OpFamily microsoft_quantization_ops() {
  return {
      "Quantization",
      {
          {"DequantizeLinear", 1, dequantize_linear},
          {"DynamicQuantizeLSTM", 1, dynamic_quantize_lstm},
          {"DynamicQuantizeMatMul", 1, dynamic_quantize_matmul},
          {"GatherBlockQuantized", 1, gather_block_quantized, "An index out of range is an error."},
          gather_packed_op(),
          {"MatMulBnb4", 1, matmul_bnb4, "FP4 or NF4. The weights stay packed."},
          {"MatMulIntegerToFloat", 1, matmul_integer_to_float},
          {"MatMulNBits", 1, matmul_nbits,
           "2, 4 or 8 bits. With `accuracy_level` 4, an x86 CPU rounds blocks of A to int8."},
          {"QuantizeLinear", 1, quantize_linear},
      },
      kMicrosoftDomain};
}

}  // namespace roost::onnx
