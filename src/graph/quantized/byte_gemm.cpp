#include "graph/quantized/byte_gemm.h"

#include "graph/quantized/operands.h"

namespace roost {
namespace {

std::optional<Centered> centered(const Factor& x, const Axes& depth) {
  const std::optional<Value> zero = once_along(zero_points_of(x), depth);
  if (!zero) return std::nullopt;
  return Centered{x.values, cast(*zero, DType::int32), range_of(*zero)};
}

}  // namespace

bool is_byte_gemm(Value node) {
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

Centered Centered::shifted(std::int64_t amount, DType dtype) const {
  if (amount == 0) return {bitcast(codes, dtype), zero, zeros};
  const auto number = static_cast<double>(amount);
  return {cast(cast(codes, DType::int32) - number, dtype),
          zero - number,
          {zeros.low - amount, zeros.high - amount}};
}

Dim ByteGemm::depth() const {
  const Value codes = b().values;
  return conv_ != nullptr ? element_count(std::span(codes.shape()).subspan(1)) : codes.dim(-2);
}

Axes ByteGemm::right_axes() const {
  return conv_ != nullptr ? axis_range(1, node_.rank()) : Axes{node_.rank() - 2};
}

std::optional<Centered> ByteGemm::centered_left() const {
  const std::optional<Centered> left =
      centered(a(), axis_range(conv_ != nullptr ? 0 : node_.rank() - 1, node_.rank()));
  const bool suits = left && left->zeros.within(byte_range(left->codes.dtype()).value());
  return suits ? left : std::nullopt;
}

std::optional<Centered> ByteGemm::centered_right() const { return centered(b(), right_axes()); }

// The sum of (a - za) (b - zb) is that of a b, less za times that of b, less zb times that of
// a - za. All of them wrap as the int32 sum would.
Value ByteGemm::without_zero_points(Value sums, const Centered& a, const Centered& b) const {
  if (!a.is_symmetric()) {
    const Value totals = reduce(cast(b.codes, DType::int32), Reduction::sum, right_axes(), true);
    sums = sums + a.zero * by_column(-totals);
  }
  return b.is_symmetric() ? sums : sums - row_sums(a) * by_column(b.zero);
}

Value ByteGemm::row_sums(const Centered& a) const {
  const Value sums = reduce(cast(a.codes, DType::int32) - a.zero, Reduction::sum, {-1}, true);
  if (conv_ == nullptr) return sums;
  Dims shape = node_.shape();
  shape.back() = 1;
  return node_.graph().add(Pool{conv_->window, Reduction::sum}, {sums}, DType::int32, shape);
}

Value zero_points_of(const Factor& x) {
  return x.zero_points.value_or(broadcast_to(scalar_like(x.values, 0), x.values.shape()));
}

}  // namespace roost
