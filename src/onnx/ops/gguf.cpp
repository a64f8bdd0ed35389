// DequantizePacked and GatherPacked: the block formats of GGUF files.
#include "onnx/ops/gguf.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/ops/common.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

Value shifted_left(Value x, int bits) { return map(Function::shift_left, x, bits); }
Value shifted_right(Value x, const Operand& bits) { return map(Function::shift_right, x, bits); }

/// Reads the fields of all blocks at once. Each result is [blocks, elements].
class Blocks {
 public:
  explicit Blocks(Value bytes) : bytes_(bytes) {}

  Value bytes(int offset, int count) const {
    return cast(slice(bytes_, 1, offset, count), DType::int32);
  }
  Value signed_bytes(int offset, int count) const {
    return cast(bitcast(slice(bytes_, 1, offset, count), DType::int8), DType::int32);
  }
  Value half(int offset, DType dtype = DType::float16) const {
    return cast(bitcast(cast(word(offset, 2), DType::uint16), dtype), DType::float32);
  }
  Value single(int offset) const { return bitcast(word(offset, 4), DType::float32); }

  /// Each `group` of bytes gives the lowest `bits` of them all, then the next lowest, and so on.
  Value planes(int offset, int count, int bits, int group) const {
    const Value groups = reshape_axes(bytes(offset, count), 1, 2, {count / group, 1, group});
    const Value shifts = unsqueeze(iota(bytes_.graph(), 8 / bits, DType::int32) * bits, 1);
    return merge_axes(shifted_right(groups, shifts) & ((1 << bits) - 1), 1, 4);
  }

  /// The same for bytes that are fractions in base 3.
  Value trits(int offset, int count, int digits) const {
    Values planes;
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      planes.push_back(shifted_right((bytes(offset, count) * power & 255) * 3, 8));
    }
    return concat(std::move(planes), 1);
  }

 private:
  Value word(int offset, int count) const {
    Values parts;
    for (int i = 0; i < count; ++i) parts.push_back(shifted_left(bytes(offset + i, 1), 8 * i));
    return combine(Function::bit_or, parts);
  }

  Value bytes_;
};

/// Each factor serves an equal run of the numbers.
Value spread(Value factors, Value numbers) {
  return repeat_each(factors, 1, numbers.dim(1).hint() / factors.dim(1).hint());
}

Value times(Value factors, Value numbers) {
  return spread(factors, numbers) * cast(numbers, DType::float32);
}

template <std::size_t kSize>
Value look_up(const std::array<float, kSize>& table, Value codes) {
  return take(constant_list(codes.graph(), table), 0, codes, {.checked = false});
}

template <class Entry>
Value decode_bytes(Value bytes, Entry entry) {
  std::array<float, 256> table{};
  for (int byte = 0; byte < std::ssize(table); ++byte) table[byte] = entry(byte);
  return look_up(table, bytes);
}

constexpr std::array<float, 16> kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                              1,    13,   25,  38,  53,  69,  89,  113};
/// Twice float4e2m1, so the scales beside it are halved.
constexpr std::array<float, 16> kFloat4 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

Value five_bits(const Blocks& b, int offset) {
  return b.planes(offset + 4, 16, 4, 16) | shifted_left(b.planes(offset, 4, 1, 1), 4);
}

Value q2_k(const Blocks& b) {
  const Value codes = b.planes(16, 64, 2, 32);
  return times(times(b.half(80), b.bytes(0, 16) & 15), codes) -
         spread(times(b.half(82), shifted_right(b.bytes(0, 16), 4)), codes);
}

Value q3_k(const Blocks& b) {
  const Value scales = b.planes(96, 8, 4, 8) | shifted_left(b.planes(104, 4, 2, 4), 4);
  const Value codes = b.planes(32, 64, 2, 32) | shifted_left(b.planes(0, 32, 1, 32), 2);
  return times(times(b.half(108), scales - 32), codes - 4);
}

// Twelve bytes hold eight scales and eight minima of 6 bits.
Value with_scales_and_minima(const Blocks& b, Value codes) {
  const auto six_bits = [&](int offset, Value low_bits) {
    const Value first = b.bytes(offset, 4);
    return concat({first & 63, low_bits | shifted_left(shifted_right(first, 6), 4)}, 1);
  };
  const Value scales = times(b.half(0), six_bits(4, b.bytes(12, 4) & 15));
  const Value minima = times(b.half(2), six_bits(8, shifted_right(b.bytes(12, 4), 4)));
  return times(scales, codes) - spread(minima, codes);
}

Value q5_k(const Blocks& b) {
  return with_scales_and_minima(
      b, b.planes(48, 128, 4, 32) | shifted_left(b.planes(16, 32, 1, 32), 4));
}

Value q6_k(const Blocks& b) {
  const Value codes = b.planes(0, 128, 4, 64) | shifted_left(b.planes(128, 64, 2, 32), 4);
  return times(times(b.half(208), b.signed_bytes(192, 16)), codes - 32);
}

Value iq4_xs(const Blocks& b) {
  const Value scales = b.planes(4, 4, 4, 1) | shifted_left(b.planes(2, 2, 2, 1), 4);
  return times(times(b.half(0), scales - 32), look_up(kNonLinear, b.planes(8, 128, 4, 16)));
}

Value tq1_0(const Blocks& b) {
  return b.half(52) *
         cast(concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1) - 1,
              DType::float32);
}

Value mxfp4(const Blocks& b) {
  const Value scale = decode_bytes(b.bytes(0, 1), [](int e) { return std::ldexp(1.0F, e - 128); });
  return scale * look_up(kFloat4, b.planes(1, 16, 4, 16));
}

// The scales are float8e4m3 with no sign, whose NaN reads as 0.
Value nvfp4(const Blocks& b) {
  const Value scales = decode_bytes(b.bytes(0, 4), [](int byte) {
    const int exponent = byte / 8 % 16;
    const auto digits = static_cast<float>(byte % 8 + (exponent > 0 ? 8 : 0));
    return byte == 127 ? 0 : std::ldexp(digits, std::max(exponent, 1) - 11);
  });
  return times(scales, look_up(kFloat4, b.planes(4, 32, 4, 8)));
}

struct Format {
  std::string_view name;
  std::int64_t elements = 0;
  std::int64_t bytes = 0;
  Value (*decode)(const Blocks&) = nullptr;
};

// clang-format off
constexpr Format kFormats[] = {
    {"f32", 1, 4, [](const Blocks& b) { return b.single(0); }},
    {"f16", 1, 2, [](const Blocks& b) { return b.half(0); }},
    {"bf16", 1, 2, [](const Blocks& b) { return b.half(0, DType::bfloat16); }},
    {"q1_0", 128, 18, [](const Blocks& b) { return times(b.half(0), b.planes(2, 16, 1, 1) * 2 - 1); }},
    {"q2_0", 64, 18, [](const Blocks& b) { return times(b.half(0), b.planes(2, 16, 2, 1) - 1); }},
    {"q4_0", 32, 18, [](const Blocks& b) { return times(b.half(0), b.planes(2, 16, 4, 16) - 8); }},
    {"q4_1", 32, 20, [](const Blocks& b) { return times(b.half(0), b.planes(4, 16, 4, 16)) + b.half(2); }},
    {"q5_0", 32, 22, [](const Blocks& b) { return times(b.half(0), five_bits(b, 2) - 16); }},
    {"q5_1", 32, 24, [](const Blocks& b) { return times(b.half(0), five_bits(b, 4)) + b.half(2); }},
    {"q8_0", 32, 34, [](const Blocks& b) { return times(b.half(0), b.signed_bytes(2, 32)); }},
    {"q8_1", 32, 36, [](const Blocks& b) { return times(b.half(0), b.signed_bytes(4, 32)); }},
    {"q2_k", 256, 84, q2_k},
    {"q3_k", 256, 110, q3_k},
    {"q4_k", 256, 144, [](const Blocks& b) { return with_scales_and_minima(b, b.planes(16, 128, 4, 32)); }},
    {"q5_k", 256, 176, q5_k},
    {"q6_k", 256, 210, q6_k},
    {"q8_k", 256, 292, [](const Blocks& b) { return times(b.single(0), b.signed_bytes(4, 256)); }},
    {"iq4_nl", 32, 18, [](const Blocks& b) { return b.half(0) * look_up(kNonLinear, b.planes(2, 16, 4, 16)); }},
    {"iq4_xs", 256, 136, iq4_xs},
    {"tq1_0", 256, 54, tq1_0},
    {"tq2_0", 256, 66, [](const Blocks& b) { return times(b.half(64), b.planes(0, 64, 2, 32) - 1); }},
    {"mxfp4", 32, 17, mxfp4},
    {"nvfp4", 64, 36, nvfp4},
};
// clang-format on

const Format& format_of(const NodeView& node) {
  const auto& name = node.attribute<std::string>("format");
  for (const Format& format : kFormats) {
    if (format.elements > 1 && name == fmt::format("gguf:{}", format.name)) return format;
  }
  fail("format = {} is not supported", name);
}

Value dequantize_packed(OpContext& op) {
  const Format& format = format_of(op);
  const Value x = op.input(0, 1);
  const Dims shape = fixed_shape(dim_values(op.graph(), to_dims(op.attribute<Ints>("shape"))));
  if (x.dtype() != DType::uint8) fail("x must be uint8, not {}", name_of(x.dtype()));
  if (shape.empty() || shape.back().hint() % format.elements != 0) {
    fail("the last axis of its shape must hold whole blocks of {}", format.elements);
  }
  const Dim blocks = floor_div(element_count(shape), format.elements);
  require_shape(x, {blocks * format.bytes}, "x");
  const Value y = format.decode(Blocks(reshape(x, {blocks, format.bytes})));
  return cast(reshape(y, shape), element_type(op.attribute("output_dtype", 1)).dtype);
}

// By ggml's number for it.
const Format& packed_type_of(const NodeView& node) {
  constexpr std::pair<std::int64_t, std::string_view> kTypes[] = {
      {0, "f32"},   {1, "f16"},     {2, "q4_0"},    {6, "q5_0"},  {8, "q8_0"}, {13, "q5_k"},
      {14, "q6_k"}, {20, "iq4_nl"}, {23, "iq4_xs"}, {30, "bf16"}, {42, "q2_0"}};
  const auto type = node.attribute<std::int64_t>("packed_type");
  for (const auto& [number, name] : kTypes) {
    if (number == type) return *std::ranges::find(kFormats, name, &Format::name);
  }
  fail("packed_type = {} is not supported", type);
}

// Only the rows that are asked for are decoded. An index out of range stands for row 0.
Value gather_packed(OpContext& op) {
  const Format& format = packed_type_of(op);
  const Value data = op.input(0, 2);
  if (data.dtype() != DType::uint8) fail("data must be uint8, not {}", name_of(data.dtype()));
  const Dim blocks = divide_evenly(op.guards(), op.count("K"), format.elements);
  require_shape(data, {data.dim(0), blocks * format.bytes}, "data");
  const Value indices = op.input(1);
  const Value rows =
      take(data, 0, select(is_within(indices, data.dim(0)), indices, 0), {.checked = false});
  const Value y =
      format.decode(Blocks(reshape(rows, {element_count(indices.shape()) * blocks, format.bytes})));
  return cast(reshape(y, joined(indices.shape(), {op.count("K")})),
              element_type(op.attribute("output_dtype", 16)).dtype);
}

}  // namespace

OpSchema gather_packed_op() {
  return {.name = "GatherPacked",
          .lower = gather_packed,
          .note = "No iq2 or iq3 format.",
          .check = [](const NodeView& node) { packed_type_of(node); }};
}

OpSchema dequantize_packed_op() {
  return {.name = "DequantizePacked",
          .since = 29,
          .lower = dequantize_packed,
          .note = "No iq1, iq2 or iq3 format. Weights are held as floats.",
          .check = [](const NodeView& node) { format_of(node); }};
}

}  // namespace roost::onnx
