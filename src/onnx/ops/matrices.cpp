#include "onnx/ops/common.h"
#include "onnx/ops/einsum.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

Value matmul_op(OpContext& op) { return matmul(op.input(0), op.input(1)); }

// Integers cannot hold a factor such as 0.5.
Value times(Value x, double factor) {
  return factor == 1 || is_float(x.dtype()) ? scaled(x, factor)
                                            : cast(widen(x) * factor, x.dtype());
}

Value gemm(OpContext& op) {
  Value a = op.opset() >= 29 ? op.input(0) : op.input(0, 2);
  Value b = op.input(1, 2);
  if (op.flag("transA") && a.rank() > 1) a = move_axis(a, -1, -2);
  if (op.flag("transB")) b = move_axis(b, -1, -2);
  const Value product = times(matmul(a, b), op.attribute("alpha", 1.0F));
  const double beta = op.attribute("beta", 1.0F);
  if (!op.has_input(2) || beta == 0) return product;
  return product + broadcast_to(times(op.input(2), beta), product.shape());
}

Value einsum_op(OpContext& op) {
  return einsum(op.attribute<std::string>("equation"), op.inputs());
}

}  // namespace

OpFamily matrix_ops() {
  return {"Matrix products",
          {
              {"Einsum", 12, einsum_op, "Operands are contracted from left to right."},
              {"Gemm", 7, gemm},
              {"MatMul", 1, matmul_op},
          }};
}

}  // namespace roost::onnx
