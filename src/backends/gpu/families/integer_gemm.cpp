#include "backends/gpu/families/integer_gemm.h"

#include "backends/gpu/families/gemm.h"
#include "backends/gpu/families/operands.h"
#include "graph/quantized/byte_gemm.h"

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

// Kernels pad with 0, so any other zero point is put round the image beforehand.
void pad_with_zero_point(Centered& a, Window& window) {
  Dims before(a.codes.rank());
  Dims after(a.codes.rank());
  bool is_padded = false;
  for (int i = 1; const WindowAxis& axis : window) {
    const Dim reach = (axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
    const Dim overhang = reach - axis.pad - a.codes.dim(i);
    before[i] = axis.pad;
    if (a.codes.guards().less(0, overhang) || axis.pad != 0) {
      after[i] = overhang;
      is_padded = true;
    }
    ++i;
  }
  if (!is_padded) return;
  a = symmetric_if_possible(a);
  if (a.is_symmetric()) return;
  a.codes = pad(a.codes, before, after, cast(a.zero, a.codes.dtype()));
  for (WindowAxis& axis : window) axis.pad = 0;
}

bool suits_tensor_cores(Value node, const Target& target) {
  if (!target.uses_tensor_cores(DType::int8) || !is_byte_gemm(node) || !has_work(node)) {
    return false;
  }
  const ByteGemm gemm(node);
  return gemm.groups() == 1 && gemm.centered_left() && gemm.centered_right();
}

}  // namespace

bool multiplies_bytes(Value node, const Target& target) {
  const Contraction* op = contraction_of(node.node().op);
  if (op == nullptr) return false;
  if (op->is_quantized()) return suits_tensor_cores(node, target);
  return node.dtype() == DType::int32 && size_of(node.input(0).dtype()) == 1;
}

std::optional<Value> as_byte_gemm(Value node, const Target& target) {
  if (!suits_tensor_cores(node, target)) return std::nullopt;
  const ByteGemm gemm(node);
  Centered a = gemm.centered_left().value();
  Centered b = gemm.centered_right().value();
  if (b.codes.node().constant) b = symmetric_if_possible(b);
  Op op = node.node().op;
  const Centered unpadded = a;
  if (auto* conv = std::get_if<Conv>(&op)) pad_with_zero_point(a, conv->window);
  const Value sums = contract(std::move(op), a.codes, b.codes, DType::int32, node.shape());
  return gemm.without_zero_points(prepare_gemm(sums, target), a.is_symmetric() ? a : unpadded, b);
}

}  // namespace roost::gpu
