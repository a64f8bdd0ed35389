#include "onnx/ops/packing.h"

#include <bit>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/gguf.h"

namespace roost::onnx {

Value unpack_fields(Value words, int bits, const Dim& count) {
  const int per_word = static_cast<int>(size_of(words.dtype())) * 8 / bits;
  if (words.rank() == 0 || !words.guards().less_equal(count, words.dim(-1) * per_word)) {
    fail("packed data {} does not hold {} codes in a row", shape_text(words), count.hint());
  }
  if (per_word == 1) return slice(words, -1, 0, count);
  const Value shifts = iota(words.graph(), per_word, words.dtype()) * bits;
  const Value fields = map(Function::shift_right, unsqueeze(words, -1), shifts) & ((1 << bits) - 1);
  return slice(merge_axes(fields, words.rank() - 1, words.rank() + 1), -1, 0, count);
}

namespace {

// Codes are the digits of groups, and each group takes a whole number of bits.
struct Grouping {
  std::int64_t radix = 2;
  std::int64_t size = 1;
  std::int64_t bits = 1;
};

Grouping grouping_of(const OpContext& op) {
  if (op.has_attribute("bits") == op.has_attribute("radix")) fail("it needs either bits or radix");
  if (op.has_attribute("bits")) {
    const std::int64_t bits = op.count("bits");
    if (bits > 8) fail("bits must be at most 8, but is {}", bits);
    return {1 << bits, 1, bits};
  }
  Grouping grouping = {op.count("radix"), op.count("group_size")};
  if (grouping.radix < 2 || grouping.radix > 256) fail("radix must be from 2 to 256");
  Dim combinations = 1;
  for (std::int64_t i = 0; i < grouping.size; ++i) combinations = combinations * grouping.radix;
  grouping.bits =
      static_cast<int>(std::bit_width(static_cast<std::uint64_t>(combinations.hint() - 1)));
  return grouping;
}

Value place_values(Graph& graph, std::int64_t radix, std::int64_t count) {
  return pow(dim_value(graph, radix), iota(graph, count));
}

// Along the last axis, each `count` digits become a number. The first is the least significant.
Value from_digits(Value digits, std::int64_t radix, std::int64_t count) {
  const Dim numbers = ceil_div(digits.dim(-1), count);
  const Value padded =
      pad_axis(cast(digits, DType::int64), -1, 0, numbers * count - digits.dim(-1));
  const Value rows = reshape_axes(padded, digits.rank() - 1, digits.rank(), {numbers, count});
  return sum(rows * place_values(digits.graph(), radix, count), {-1});
}

Value to_digits(Value numbers, std::int64_t radix, std::int64_t count) {
  const Value shifted = unsqueeze(numbers, -1) / place_values(numbers.graph(), radix, count);
  return merge_axes(rem(shifted, dim_like(numbers, radix)), numbers.rank() - 1, numbers.rank() + 1);
}

std::int64_t word_bits(DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::uint32) {
    fail("words must be uint8 or uint32, not {}", name_of(dtype));
  }
  return static_cast<std::int64_t>(size_of(dtype)) * 8;
}

Value pack(OpContext& op) {
  const int axis = op.axis(-1, op.input(0).rank());
  const Grouping grouping = grouping_of(op);
  const DType dtype = element_type(op.attribute("output_type", 2)).dtype;
  const Value groups = from_digits(move_axis(op.input(0), axis, -1), grouping.radix, grouping.size);
  const Value words = from_digits(to_digits(groups, 2, grouping.bits), 2, word_bits(dtype));
  return move_axis(cast(words, dtype), -1, axis);
}

Value unpack(OpContext& op) {
  const int axis = op.axis(-1, op.input(0).rank());
  const Value words = move_axis(op.input(0), axis, -1);
  const Grouping grouping = grouping_of(op);
  const Dim count = fixed_shape(reshape(op.input(1), {1})).front();
  const Dim bits = ceil_div(count, grouping.size) * grouping.bits;
  if (!op.guards().equal(words.dim(-1), ceil_div(bits, word_bits(words.dtype())))) {
    fail("{} words do not hold {} codes", words.dim(-1).hint(), count.hint());
  }
  const Value groups = from_digits(unpack_fields(words, 1, bits), 2, grouping.bits);
  const Value codes = slice(to_digits(groups, grouping.radix, grouping.size), -1, 0, count);
  return move_axis(cast(codes, DType::uint8), -1, axis);
}

}  // namespace

OpFamily packing_ops() {
  return {"Packing",
          {
              dequantize_packed_op(),
              {"Pack", 29, pack},
              {"Unpack", 29, unpack},
          }};
}

}  // namespace roost::onnx
