#include "backends/gpu/families/integer_gemm.h"

#include "backends/gpu/families/few_channels.h"
#include "backends/gpu/families/operands.h"
#include "graph/quantized/byte_gemm.h"
#include "graph/quantized/operands.h"

namespace roost::gpu {
namespace {

// With a zero point of 0, if the codes then fit in a byte of either sign.
Centered symmetric_if_possible(const Centered& x) {
  if (x.is_symmetric() || x.zeros.low != x.zeros.high) return x;
  const std::int64_t zero = x.zeros.low;
  const IntegerRange codes = range_of(x.codes);
  for (const DType dtype : {DType::int8, DType::uint8}) {
    if (IntegerRange{codes.low - zero, codes.high - zero}.within(byte_range(dtype).value())) {
      return x.shifted(zero, dtype);
    }
  }
  return x;
}

// The int32 sums of a Conv. Kernels pad with 0, so `a` may be shifted to make that its zero point.
// Any other is put round the image beforehand.
Value convolve(Conv conv, Centered& a, Value filters, const Dims& shape, const Target& target) {
  const auto sums = [&](Value image) {
    return contract(conv, image, filters, DType::int32, shape);
  };
  Dims before(a.codes.rank());
  Dims after(a.codes.rank());
  bool is_padded = false;
  for (int i = 1; const WindowAxis& axis : conv.window) {
    const Dim reach = (axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
    const Dim overhang = reach - axis.pad - a.codes.dim(i);
    before[i] = axis.pad;
    if (a.codes.guards().less(0, overhang) || axis.pad != 0) {
      after[i] = overhang;
      is_padded = true;
    }
    ++i;
  }
  if (is_padded) a = symmetric_if_possible(a);
  if (!is_padded || a.is_symmetric()) return sums(a.codes);
  const Value zero = reshape(cast(a.zero, a.codes.dtype()), {});
  if (const auto folded = with_rows_in_channels(sums(a.codes), zero, target)) return *folded;
  for (WindowAxis& axis : conv.window) axis.pad = 0;
  return sums(pad(a.codes, before, after, zero));
}

bool has_integer_codes(Value node) {
  if (!is_byte_gemm(node)) return false;
  const ByteGemm gemm(node);
  return gemm.centered_left() && gemm.centered_right();
}

// With scales that can leave the sum.
bool has_float8_codes(Value node) {
  const ByteGemm gemm(node);
  const auto suits = [](const Factor& x, const Axes& axes) {
    return is_float8(x.values.dtype()) && x.format == CodeFormat{} && !x.zero_points && x.scales &&
           x.scales->dtype() == DType::float32 && once_along(*x.scales, axes);
  };
  return suits(gemm.a(), axis_range(0, node.rank())) && suits(gemm.b(), gemm.right_axes());
}

}  // namespace

bool multiplies_bytes(Value node) {
  const Contraction* op = contraction_of(node.node().op);
  if (op == nullptr) return false;
  if (!op->is_quantized()) return size_of(node.dtype()) == 4 && size_of(node.input(0).dtype()) == 1;
  return has_work(node) && ByteGemm(node).groups() == 1 &&
         (has_integer_codes(node) || has_float8_codes(node));
}

std::optional<Value> as_byte_gemm(Value node, const Target& target,
                                  Value (*prepare)(Value, const Target&)) {
  if (!multiplies_bytes(node) || !contraction_of(node.node().op)->is_quantized())
    return std::nullopt;
  const ByteGemm gemm(node);
  const Op& op = node.node().op;
  if (has_float8_codes(node)) {
    const Value sums = contract(op, gemm.a().values, gemm.b().values, DType::float32, node.shape());
    const Value left = once_along(gemm.a().scales.value(), axis_range(0, node.rank())).value();
    const Value right = once_along(gemm.b().scales.value(), gemm.right_axes()).value();
    return cast(prepare(sums, target) * (reshape(left, {}) * gemm.by_column(right)), node.dtype());
  }
  Centered a = gemm.centered_left().value();
  Centered b = gemm.centered_right().value();
  // That spares a kernel for the sums of the other operand.
  if (b.codes.node().constant) {
    b = symmetric_if_possible(b);
  } else {
    a = symmetric_if_possible(a);
  }
  const auto* conv = node.as<Conv>();
  const Value sums = conv != nullptr ? convolve(*conv, a, b.codes, node.shape(), target)
                                     : contract(op, a.codes, b.codes, DType::int32, node.shape());
  return gemm.without_zero_points(prepare(sums, target), a, b);
}

}  // namespace roost::gpu
