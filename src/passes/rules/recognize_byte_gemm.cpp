#include <limits>
#include <utility>

#include "graph/quantized/byte_gemm.h"
#include "graph/quantized/operands.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// The factors side by side, if none has a zero point or a scale that varies along these axes. Its
// scales have one cell along them.
std::optional<Factor> scaled_outside(const std::vector<Factor>& factors, const Axes& axes) {
  Values codes;
  Values zeros;
  Values scales;
  for (const Factor& x : factors) {
    const std::optional<Value> zero = once_along(x.zero_points.value(), axes);
    const std::optional<Value> scale = once_along(x.scales.value(), axes);
    if (!zero || !scale || !viewed(*scale).node().constant) return std::nullopt;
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

std::optional<Value> recognize_byte_gemm(Value node, const Backend& backend) {
  // No sum of so many products of bytes overflows int32.
  constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (255 * 255);
  if (!is_plain_contraction(node) || node.node().constant || node.dtype() != DType::float32)
    return std::nullopt;
  const std::optional<Factor> left = codes_under(node.input(0));
  if (!left) return std::nullopt;
  const ByteGemm gemm(node);
  const std::vector<Factor> columns = codes_under_columns(node.input(1));
  // The last axis of a Conv's filters is a part of the depth.
  if (node.as<Conv>() != nullptr && columns.size() > 1) return std::nullopt;
  std::optional<Factor> a = scaled_outside({*left}, axis_range(0, node.rank()));
  std::optional<Factor> b = scaled_outside(columns, gemm.right_axes());
  if (!a || !b || !node.guards().less_equal(gemm.depth(), kDeepest)) return std::nullopt;
  const Value scale = reshape(std::exchange(a->scales, {}).value(), {}) *
                      gemm.by_column(std::exchange(b->scales, {}).value());
  const Value sums = contract(node.node().op, *a, *b, DType::int32, node.shape());
  if (!is_byte_gemm(sums) || !backend.select(sums)) return std::nullopt;
  return cast(sums, DType::float32) * scale;
}

}  // namespace roost
