#include "backends/cpu/integer_gemm.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/cpu/integer_range.h"
#include "backends/cpu/quantized_operands.h"
#include "backends/cpu/simd/word_gemm.h"
#include "graph/build.h"

namespace roost::cpu {
namespace {

constexpr int kWordBytes = 4;

/// codes - zero, where the codes are bytes and the zero point is int32.
struct Centered {
  Value codes;
  Value zero;

  /// The same numbers, from other codes that `amount` has been taken from.
  Centered shifted(std::int64_t amount, DType dtype) const {
    if (amount == 0) return {bitcast(codes, dtype), zero};
    const auto number = static_cast<double>(amount);
    return {cast(cast(codes, DType::int32) - number, dtype), zero - number};
  }
};

Value zero_points_of(const Factor& x) {
  return x.zero_points.value_or(broadcast_to(scalar_like(x.values, 0), x.values.shape()));
}

/// The most that a code differs from its zero point.
std::int64_t magnitude(const Factor& x) {
  const IntegerRange codes = range_of(x.values);
  const IntegerRange zeros = range_of(zero_points_of(x));
  return std::max(codes.high - zeros.low, zeros.high - codes.low);
}

/// A MatMul or a Conv, seen as sums over a depth.
class IntegerGemm {
 public:
  explicit IntegerGemm(Value node) : node_(node), in_(node.node()), conv_(node.as<Conv>()) {}

  const Factor& a() const { return in_.a; }
  const Factor& b() const { return in_.b; }
  /// With the zero points taken off.
  Value left() const { return dequantized(a(), DType::int32); }
  Value right() const { return dequantized(b(), DType::int32); }
  bool is_grouped() const { return conv_ != nullptr && conv_->groups > 1; }
  bool is_depthwise() const { return is_grouped() && b().values.dim(-1) == 1; }
  Dim depth() const {
    const Value codes = b().values;
    return conv_ != nullptr ? element_count(std::span(codes.shape()).subspan(1)) : codes.dim(-2);
  }

  /// The axes along which a zero point must not vary. Padding has only one value.
  Axes left_axes() const { return axis_range(conv_ != nullptr ? 0 : rank() - 1, rank()); }
  Axes right_axes() const { return conv_ != nullptr ? axis_range(1, rank()) : Axes{rank() - 2}; }

  /// Lines up with the result something that has one element for each column or filter.
  Value by_column(Value x) const { return conv_ != nullptr ? reshape(x, {x.dim(0)}) : x; }

  /// For each row of the result, the sum of the left terms. It is not for groups.
  Value row_sums() const {
    const Value sums = reduce(left(), Reduction::sum, {-1}, true);
    if (conv_ == nullptr) return sums;
    Dims shape = node_.shape();
    shape.back() = 1;
    return node_.graph().add(Pool{conv_->window, Reduction::sum}, {sums}, DType::int32, shape);
  }

  Value in_floats() const {
    return cast(contract(node_.node().op, cast(left(), DType::float32),
                         cast(right(), DType::float32), DType::float32, node_.shape()),
                DType::int32);
  }

  Value in_words(Value left, Value right, std::optional<Value> zero = {}) const {
    std::optional<Value> padding;
    if (conv_ != nullptr && zero) padding = cast(reshape(*zero, {}), left.dtype());
    left = filled(left, rank() - 1, conv_ != nullptr ? conv_->groups : 1);
    right = filled(right, rank() - (conv_ != nullptr ? 1 : 2), 1);
    return contract(node_.node().op, left, right, DType::int32, node_.shape(), padding);
  }

 private:
  int rank() const { return node_.rank(); }

  /// With zeros after each group of the axis, up to a whole word.
  static Value filled(Value x, int axis, std::int64_t groups) {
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

  Value node_;
  ContractionOperands<Value> in_;
  const Conv* conv_;
};

/// What to take from the right codes, so that the kernel multiplies them exactly as int8.
std::optional<std::int64_t> shift_into_range(Value codes) {
  if (!simd::byte_products_may_saturate()) return byte_range(codes.dtype()).value().low + 128;
  const IntegerRange range = range_of(codes);
  if (range.high - range.low > 2 * std::int64_t{simd::kUnsaturatedByte}) return std::nullopt;
  return std::clamp<std::int64_t>(0, range.high - simd::kUnsaturatedByte,
                                  range.low + simd::kUnsaturatedByte);
}

// The sum of (a - za) (b - zb) is that of a b, less za times that of b, less zb times that of
// a - za. All of them wrap as the int32 sum would.
std::optional<Value> in_bytes(const IntegerGemm& gemm) {
  const Value left = gemm.a().values;
  const Value right = gemm.b().values;
  const std::optional<Value> left_zero = once_along(zero_points_of(gemm.a()), gemm.left_axes());
  const std::optional<Value> right_zero = once_along(zero_points_of(gemm.b()), gemm.right_axes());
  if (!left_zero || !right_zero) return std::nullopt;
  // The zero point pads an image, so it must be a code itself.
  const IntegerRange left_codes = byte_range(left.dtype()).value();
  const IntegerRange left_zeros = range_of(*left_zero);
  if (!left_zeros.within(left_codes)) return std::nullopt;
  const std::optional<std::int64_t> shift = shift_into_range(right);
  if (!shift) return std::nullopt;
  const bool is_symmetric = range_of(*right_zero) == IntegerRange{*shift, *shift};
  if (!is_symmetric && gemm.is_grouped()) return std::nullopt;

  const Centered a =
      Centered{left, cast(*left_zero, DType::int32)}.shifted(left_codes.low, DType::uint8);
  const Centered b = Centered{right, cast(*right_zero, DType::int32)}.shifted(*shift, DType::int8);
  Value sums = gemm.in_words(a.codes, b.codes, a.zero);
  if (left_zeros != IntegerRange{left_codes.low, left_codes.low}) {
    const Value totals =
        reduce(cast(b.codes, DType::int32), Reduction::sum, gemm.right_axes(), true);
    sums = sums + a.zero * gemm.by_column(-totals);
  }
  return is_symmetric ? sums : sums - gemm.row_sums() * gemm.by_column(b.zero);
}

/// The factors side by side, if none has a zero point or a scale that varies along these axes.
/// Its scales have one cell along them.
std::optional<Factor> scaled_outside(const std::vector<Factor>& factors, const Axes& axes) {
  Values codes;
  Values zeros;
  Values scales;
  for (const Factor& x : factors) {
    const std::optional<Value> zero = once_along(x.zero_points.value(), axes);
    const std::optional<Value> scale = once_along(x.scales.value(), axes);
    if (!zero || !scale || !scale->node().constant) return std::nullopt;
    codes.push_back(x.values);
    zeros.push_back(*zero);
    scales.push_back(*scale);
  }
  if (factors.empty()) return std::nullopt;
  Factor joined = quantized(concat(codes, -1), concat(zeros, -1));
  joined.scales = concat(scales, -1);
  return joined;
}

}  // namespace

std::optional<Value> with_integer_sums(Value node) {
  // No sum of so many products of bytes overflows int32.
  constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (255 * 255);
  if (!is_plain_contraction(node) || node.node().constant || node.dtype() != DType::float32)
    return std::nullopt;
  const std::optional<Factor> left = codes_under(node.input(0));
  if (!left) return std::nullopt;
  const IntegerGemm gemm(node);
  const Value right = node.input(1);
  const std::vector<Factor> columns = codes_under_columns(right);
  // The last axis of a Conv's filters is a part of the depth.
  if (node.as<Conv>() != nullptr && columns.size() > 1) return std::nullopt;
  std::optional<Factor> a = scaled_outside({*left}, axis_range(0, node.rank()));
  std::optional<Factor> b = scaled_outside(columns, gemm.right_axes());
  if (!a || !b || !node.guards().less_equal(gemm.depth(), kDeepest)) return std::nullopt;
  const Value scale = reshape(std::exchange(a->scales, {}).value(), {}) *
                      gemm.by_column(std::exchange(b->scales, {}).value());
  const Value sums = contract(node.node().op, *a, *b, DType::int32, node.shape());
  if (!suits_integer_gemm(sums)) return std::nullopt;
  return cast(as_integer_gemm(sums), DType::float32) * scale;
}

bool suits_integer_gemm(Value node) {
  const Contraction* op = contraction_of(node.node().op);
  if (op == nullptr || op->accumulator != DType::int32) return false;
  const auto has_bytes = [](const Factor& x) {
    return x.format == CodeFormat{} && byte_range(x.values.dtype()) &&
           (!x.zero_points || byte_range(x.zero_points->dtype())) &&
           element_count(x.values.shape()).hint() > 0;
  };
  const ContractionOperands in(node.node());
  return node.dtype() == DType::int32 && has_bytes(in.a) && has_bytes(in.b);
}

Value as_integer_gemm(Value node) {
  const IntegerGemm gemm(node);
  // One channel cannot fill a word, but float32 holds short sums exactly.
  constexpr std::int64_t kExactInFloat = 1 << std::numeric_limits<float>::digits;
  if (!gemm.is_depthwise()) {
    if (const std::optional<Value> bytes = in_bytes(gemm)) return *bytes;
  } else if (magnitude(gemm.a()) * magnitude(gemm.b()) <= kExactInFloat / gemm.depth().hint()) {
    return gemm.in_floats();
  }
  return gemm.in_words(cast(gemm.left(), DType::int16), cast(gemm.right(), DType::int16));
}

int terms_per_word(const Step& step) {
  if (contraction_of(step.op) == nullptr || step.dtype != DType::int32) return 1;
  return kWordBytes / static_cast<int>(size_of(step.inputs[0].dtype()));
}

}  // namespace roost::cpu
