#include "backends/cpu/integer_products.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/integer_range.h"
#include "backends/cpu/simd/word_product.h"
#include "graph/build.h"

namespace roost::cpu {
namespace {

constexpr int kWordBytes = 4;

/// codes - zero, where the codes are bytes and the zero point is int32, of the same shape.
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

std::optional<Centered> match_codes(Value x, bool may_subtract = true) {
  if (const auto* outer = x.as<View>()) {
    const std::optional<Centered> inner = match_codes(x.input(0), may_subtract);
    if (!inner) return std::nullopt;
    return Centered{view(inner->codes, outer->layout), view(inner->zero, outer->layout)};
  }
  if (is_map(x, Function::cast) && byte_range(x.input(0).dtype())) {
    return Centered{x.input(0), broadcast_to(scalar_like(x, 0), x.shape())};
  }
  if (!may_subtract || !is_map(x, Function::sub)) return std::nullopt;
  const std::optional<Centered> plain = match_codes(x.input(0), false);
  return plain ? std::optional(Centered{plain->codes, x.input(1)}) : std::nullopt;
}

/// `x` with each of these axes cut to one cell, if it is broadcast along them all.
std::optional<Value> once_along(Value x, const Axes& axes) {
  const Dims strides = layout_of(x).strides;
  Layout first = Layout::dense(x.shape());
  for (const int axis : axes) {
    if (strides[axis] != 0) return std::nullopt;
    first.shape[axis] = 1;
  }
  return view(x, std::move(first));
}

/// A MatMul or a Conv, seen as sums over a depth.
class Product {
 public:
  explicit Product(Value node) : node_(node), conv_(node.as<Conv>()) {}

  Value left() const { return node_.input(0); }
  Value right() const { return node_.input(1); }
  bool is_grouped() const { return conv_ != nullptr && conv_->groups > 1; }
  bool is_depthwise() const { return is_grouped() && right().dim(-1) == 1; }
  Dim depth() const {
    return conv_ != nullptr ? product(std::span(right().shape()).subspan(1)) : right().dim(-2);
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
    return cast(of({cast(left(), DType::float32), cast(right(), DType::float32)}, DType::float32),
                DType::int32);
  }

  Value in_words(Value left, Value right, std::optional<Value> padding = {}) const {
    Values inputs = {filled(left, rank() - 1, conv_ != nullptr ? conv_->groups : 1),
                     filled(right, rank() - (conv_ != nullptr ? 1 : 2), 1)};
    if (conv_ != nullptr && padding) inputs.push_back(cast(reshape(*padding, {}), left.dtype()));
    return of(std::move(inputs), DType::int32);
  }

 private:
  int rank() const { return node_.rank(); }

  Value of(Values inputs, DType dtype) const {
    return node_.graph().add(node_.node().op, std::move(inputs), dtype, node_.shape());
  }

  /// With zeros after each group of the axis, up to a whole word.
  static Value filled(Value x, int axis, std::int64_t groups) {
    const auto terms = static_cast<std::int64_t>(kWordBytes / size_of(x.dtype()));
    const Dim size = floor_div(x.dim(axis), groups);
    const Dim wanted = ceil_div(size, terms) * terms;
    if (x.guards().less_equal(wanted, size)) return x;
    Dims shape = x.shape();
    shape[axis] = groups * wanted;
    Dims split = x.shape();
    split[axis] = size;
    split.insert(split.begin() + axis, groups);
    Dims after(split.size());
    after[axis + 1] = wanted - size;
    return reshape(pad(reshape(x, split), Dims(split.size()), after, scalar_like(x, 0)), shape);
  }

  Value node_;
  const Conv* conv_;
};

/// What to take from the right codes, so that the kernel multiplies them exactly as int8.
std::optional<std::int64_t> shift_into_range(Value codes) {
  if (!simd::byte_products_may_saturate()) return byte_range(codes.dtype()).value().low + 128;
  const std::optional<IntegerRange> range = range_of(codes);
  if (!range || range->high - range->low > 2 * std::int64_t{simd::kUnsaturatedByte})
    return std::nullopt;
  return std::clamp<std::int64_t>(0, range->high - simd::kUnsaturatedByte,
                                  range->low + simd::kUnsaturatedByte);
}

// The sum of (a - za) (b - zb) is that of a b, less za times that of b, less zb times that of
// a - za. All of them wrap as the int32 product would.
std::optional<Value> in_bytes(const Product& product) {
  const std::optional<Centered> left = match_codes(product.left());
  const std::optional<Centered> right = match_codes(product.right());
  if (!left || !right) return std::nullopt;
  const std::optional<Value> left_zero = once_along(left->zero, product.left_axes());
  const std::optional<Value> right_zero = once_along(right->zero, product.right_axes());
  if (!left_zero || !right_zero) return std::nullopt;
  // The zero point pads an image, so it must be a code itself.
  const IntegerRange left_codes = byte_range(left->codes.dtype()).value();
  const std::optional<IntegerRange> left_zeros = range_of(*left_zero);
  if (!left_zeros || !left_zeros->within(left_codes)) return std::nullopt;
  const std::optional<std::int64_t> shift = shift_into_range(right->codes);
  if (!shift) return std::nullopt;
  const bool is_symmetric = range_of(*right_zero) == IntegerRange{*shift, *shift};
  if (!is_symmetric && product.is_grouped()) return std::nullopt;

  const Centered a = Centered{left->codes, *left_zero}.shifted(left_codes.low, DType::uint8);
  const Centered b = Centered{right->codes, *right_zero}.shifted(*shift, DType::int8);
  Value sums = product.in_words(a.codes, b.codes, a.zero);
  if (left_zeros != IntegerRange{left_codes.low, left_codes.low}) {
    const Value totals =
        reduce(cast(b.codes, DType::int32), Reduction::sum, product.right_axes(), true);
    sums = sums + a.zero * product.by_column(-totals);
  }
  return is_symmetric ? sums : sums - product.row_sums() * product.by_column(b.zero);
}

std::int64_t magnitude(const IntegerRange& range) { return std::max(-range.low, range.high); }

}  // namespace

std::optional<Value> narrow_integer_product(Value node) {
  if ((node.as<MatMul>() == nullptr && node.as<Conv>() == nullptr) ||
      node.dtype() != DType::int32 || node.input(0).dtype() != DType::int32) {
    return std::nullopt;
  }
  const Product sums(node);
  if (product(node.shape()).hint() == 0 || product(sums.left().shape()).hint() == 0)
    return std::nullopt;
  if (!sums.is_depthwise()) {
    if (const std::optional<Value> bytes = in_bytes(sums)) return bytes;
  }
  constexpr std::int64_t kLargest = std::numeric_limits<std::int16_t>::max();
  const std::optional<IntegerRange> left = range_of(sums.left());
  const std::optional<IntegerRange> right = range_of(sums.right());
  if (!left || !right || std::max(magnitude(*left), magnitude(*right)) > kLargest)
    return std::nullopt;
  // One channel cannot fill a word, but float32 holds short sums exactly.
  constexpr std::int64_t kExactInFloat = 1 << std::numeric_limits<float>::digits;
  if (sums.is_depthwise() &&
      magnitude(*left) * magnitude(*right) <= kExactInFloat / sums.depth().hint()) {
    return sums.in_floats();
  }
  return sums.in_words(cast(sums.left(), DType::int16), cast(sums.right(), DType::int16));
}

int terms_per_word(const Step& step) {
  const bool multiplies =
      std::holds_alternative<MatMul>(step.op) || std::holds_alternative<Conv>(step.op);
  if (!multiplies || step.dtype != DType::int32) return 1;
  return kWordBytes / static_cast<int>(size_of(step.inputs[0].dtype()));
}

}  // namespace roost::cpu
