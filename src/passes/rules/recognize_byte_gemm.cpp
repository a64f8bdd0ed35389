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

struct Factors {
  Factor a;
  Factor b;
};

std::optional<Factors> factors_of(Value node, Bytes kind) {
  const std::optional<Factor> left = codes_under(node.input(0), kind);
  if (!left) return std::nullopt;
  const std::vector<Factor> columns = codes_under_columns(node.input(1), kind);
  // The last axis of a Conv's filters is a part of the depth.
  if (node.as<Conv>() != nullptr && columns.size() > 1) return std::nullopt;
  const std::optional<Factor> a = scaled_outside({*left}, axis_range(0, node.rank()));
  const std::optional<Factor> b = scaled_outside(columns, ByteGemm(node).right_axes());
  return a && b ? std::optional(Factors{*a, *b}) : std::nullopt;
}

std::optional<Value> in_integers(Value node, const Backend& backend) {
  // No sum of so many products of bytes overflows int32.
  constexpr std::int64_t kDeepest = std::numeric_limits<std::int32_t>::max() / (255 * 255);
  if (node.dtype() != DType::float32) return std::nullopt;
  const ByteGemm gemm(node);
  std::optional<Factors> in = factors_of(node, Bytes::integers);
  if (!in || !node.guards().less_equal(gemm.depth(), kDeepest)) return std::nullopt;
  const Value scale = reshape(std::exchange(in->a.scales, {}).value(), {}) *
                      gemm.by_column(std::exchange(in->b.scales, {}).value());
  const Value sums = contract(node.node().op, in->a, in->b, DType::int32, node.shape());
  if (!is_byte_gemm(sums) || !backend.select(sums)) return std::nullopt;
  return cast(sums, DType::float32) * scale;
}

// The node keeps its scales, since the raw sums may not fit in a dtype that it is narrowed to.
std::optional<Value> in_float8(Value node, const Backend& backend) {
  const std::optional<Factors> in = factors_of(node, Bytes::floats);
  if (!in) return std::nullopt;
  const Value product =
      contract(node.node().op, quantized(in->a.values, {}, in->a.scales),
               quantized(in->b.values, {}, in->b.scales), node.dtype(), node.shape());
  return backend.select(product) ? std::optional(product) : std::nullopt;
}

}  // namespace

std::optional<Value> recognize_byte_gemm(Value node, const Backend& backend) {
  if (!is_plain_contraction(node) || node.node().constant) return std::nullopt;
  const std::optional<Value> exact = in_integers(node, backend);
  return exact ? exact : in_float8(node, backend);
}

}  // namespace roost
