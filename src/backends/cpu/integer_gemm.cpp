#include "backends/cpu/integer_gemm.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/simd/word_gemm.h"
#include "graph/quantized/byte_gemm.h"
#include "graph/quantized/operands.h"

namespace roost::cpu {
namespace {

constexpr int kWordBytes = 4;

/// The most that a code differs from its zero point.
std::int64_t magnitude(const Factor& x) {
  const IntegerRange codes = range_of(x.values);
  const IntegerRange zeros = range_of(zero_points_of(x));
  return std::max(codes.high - zeros.low, zeros.high - codes.low);
}

/// With the zero points taken off.
Value numbers(const Factor& x, DType dtype) { return cast(dequantized(x, DType::int32), dtype); }

/// With zeros after each group of the axis, up to a whole word.
Value filled(Value x, int axis, std::int64_t groups) {
  const auto terms = static_cast<std::int64_t>(kWordBytes / size_of(x.dtype()));
  const Dim size = floor_div(x.dim(axis), groups);
  const Dim wanted = ceil_div(size, terms) * terms;
  if (x.guards().less_equal(wanted, size)) return x;
  // An image of a few channels is computed faster in the order that it had.
  if (!x.node().constant && under_view(x).as<Map>() != nullptr)
    x = view(map(Function::copy, under_view(x)), layout_of(x));
  Dims shape = x.shape();
  shape[axis] = groups * wanted;
  Dims split = x.shape();
  split[axis] = size;
  split.insert(split.begin() + axis, groups);
  return reshape(padded(reshape(x, split), axis + 1, wanted), shape);
}

Value in_words(const ByteGemm& gemm, Value left, Value right, std::optional<Value> zero = {}) {
  const Value node = gemm.node();
  const bool is_conv = node.as<Conv>() != nullptr;
  std::optional<Value> padding;
  if (is_conv && zero) padding = cast(reshape(*zero, {}), left.dtype());
  left = filled(left, node.rank() - 1, gemm.groups());
  right = filled(right, node.rank() - (is_conv ? 1 : 2), 1);
  return contract(node.node().op, left, right, DType::int32, node.shape(), padding);
}

/// What to take from the right codes, so that the kernel multiplies them exactly as int8.
std::optional<std::int64_t> shift_into_range(Value codes) {
  if (!simd::byte_products_may_saturate()) return byte_range(codes.dtype()).value().low + 128;
  const IntegerRange range = range_of(codes);
  if (range.high - range.low > 2 * std::int64_t{simd::kUnsaturatedByte}) return std::nullopt;
  return std::clamp<std::int64_t>(0, range.high - simd::kUnsaturatedByte,
                                  range.low + simd::kUnsaturatedByte);
}

std::optional<Value> in_bytes(const ByteGemm& gemm) {
  const std::optional<Centered> left = gemm.centered_left();
  const std::optional<Centered> right = gemm.centered_right();
  if (!left || !right) return std::nullopt;
  const std::optional<std::int64_t> shift = shift_into_range(right->codes);
  if (!shift) return std::nullopt;
  const Centered a = left->shifted(byte_range(left->codes.dtype()).value().low, DType::uint8);
  const Centered b = right->shifted(*shift, DType::int8);
  if (!b.is_symmetric() && gemm.groups() > 1) return std::nullopt;
  return gemm.without_zero_points(in_words(gemm, a.codes, b.codes, a.zero), a, b);
}

}  // namespace

Value as_integer_gemm(Value node) {
  const ByteGemm gemm(node);
  const Factor& a = gemm.a();
  const Factor& b = gemm.b();
  // One channel cannot fill a word, but float32 holds short sums exactly.
  constexpr std::int64_t kExactInFloat = 1 << std::numeric_limits<float>::digits;
  const bool is_depthwise = gemm.groups() > 1 && b.values.dim(-1) == 1;
  if (!is_depthwise) {
    if (const std::optional<Value> bytes = in_bytes(gemm)) return *bytes;
  } else if (magnitude(a) * magnitude(b) <= kExactInFloat / gemm.depth().hint()) {
    return cast(contract(node.node().op, numbers(a, DType::float32), numbers(b, DType::float32),
                         DType::float32, node.shape()),
                DType::int32);
  }
  return in_words(gemm, numbers(a, DType::int16), numbers(b, DType::int16));
}

int terms_per_word(const Step& step) {
  if (contraction_of(step.op) == nullptr || step.dtype != DType::int32) return 1;
  return kWordBytes / static_cast<int>(size_of(step.inputs[0].dtype()));
}

}  // namespace roost::cpu
