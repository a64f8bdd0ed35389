#include <limits>

#include "graph/build.h"
#include "graph/group_norm.h"
#include "graph/quantized/chosen_codes.h"
#include "graph/recurrence.h"
#include "tensor/fail.h"

namespace roost {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value over_rows(Value x, Reduction reduction) { return reduce(x, reduction, {-1}, true); }

Value decompose_softmax(Value x) {
  const Value weights = map(Function::exp, x - over_rows(x, Reduction::max));
  return weights / over_rows(weights, Reduction::sum);
}

Value decompose_norm(Value x, const Norm& norm) {
  if (norm.centered) x = x - over_rows(x, Reduction::mean);
  return x / map(Function::sqrt, over_rows(x * x, Reduction::mean) + norm.epsilon);
}

// The heads that a view only repeats are left out.
Value distinct_heads(Value x, std::int64_t group) {
  const Dims groups = {x.dim(0), x.dim(1).hint() / group, group, x.dim(2), x.dim(3)};
  const Value split = reshape(x, groups);
  return layout_of(split).strides[2] == 0 ? squeeze(slice(split, 2, 0, 1), 2) : x;
}

void share_heads(Value& k, Value& v) {
  if (!k.dim(1).is_constant() || k.as<View>() == nullptr || v.as<View>() == nullptr) return;
  constexpr std::int64_t kLargestGroup = 1024;
  for (std::int64_t group = std::min(k.dim(1).hint(), kLargestGroup); group > 1; --group) {
    if (k.dim(1).hint() % group != 0) continue;
    const Value keys = distinct_heads(k, group);
    const Value values = distinct_heads(v, group);
    if (keys == k || values == v) continue;
    k = keys;
    v = values;
    return;
  }
}

// The queries that share a head of keys are the rows of one GEMM, so no head is repeated.
Value by_shared_head(Value rows, Value right) {
  const Dim group = rows.dim(1) == right.dim(1) ? 1 : floor_div(rows.dim(1), right.dim(1));
  const Dims grouped = {rows.dim(0), right.dim(1), group * rows.dim(2), rows.dim(3)};
  return reshape(matmul(reshape(rows, grouped), right),
                 {rows.dim(0), rows.dim(1), rows.dim(2), right.dim(3)});
}

// A weight of zero does not stop a value that is not finite, so the sum that has those counts only
// where the query sees one.
Value mix_unmasked(Value weights, Value values, Value masked) {
  const Value finite = less(map(Function::abs, values), kInfinity);
  const Value seen = by_shared_head(cast(~masked, weights.dtype()), cast(~finite, weights.dtype()));
  return select(less(0, seen), by_shared_head(weights, values),
                by_shared_head(weights, select(finite, values, 0)));
}

Value decompose_attention(const AttentionOperands<Value>& in) {
  // Narrow floats stay on the tensor cores. Their sums are widened before they are rounded.
  Value scores = widened(by_shared_head(in.query, move_axis(in.key, 2, 3))) * in.op.scale;
  if (in.op.cap > 0) scores = map(Function::tanh, scores / in.op.cap) * in.op.cap;
  if (in.bias != nullptr) {
    const Value bias = widened(*in.bias);
    scores = in.op.masks_replace
                 ? select(less_equal(bias, hiding_bias(in.query.dtype())), bias, scores + bias)
                 : scores + bias;
  }
  std::optional<Value> masked;
  if (in.op.skips_masked && in.bias != nullptr) {
    masked = equal(*in.bias, -kInfinity);
    scores = select(*masked, -kInfinity, scores);
  }
  const Value with_sinks = in.sinks != nullptr ? concat({scores, widened(*in.sinks)}, 3) : scores;
  Value weights = slice(softmax(with_sinks, -1), 3, 0, scores.dim(3));
  if (in.op.zero_masked_rows) {
    const Value blank = equal(over_rows(scores, Reduction::max), -kInfinity);
    weights = select(in.op.keeps_nan ? blank : map(Function::is_nan, weights), 0, weights);
  }
  const Value values = in.value;
  weights = cast(weights, values.dtype());
  return move_axis(
      masked ? mix_unmasked(weights, values, *masked) : by_shared_head(weights, values), 1, 2);
}

Value without_pages(Value node) {
  const AttentionOperands in(node.node());
  Values inputs = node.node().inputs;
  for (Value& pool : std::span(inputs).subspan(1, 2)) {
    pool = rows_of_pool(squeeze(pool, 0), *in.pages);
  }
  Attention op = in.op;
  inputs.erase(inputs.begin() + op.position_of(Attention::Operand::pages).value());
  std::erase(op.operands, Attention::Operand::pages);
  return node.graph().add(op, std::move(inputs), node.dtype(), node.shape());
}

Value decompose_quantized(Value node) {
  if (const auto chosen = chosen_codes_of(node)) return decompose_chosen(node.input(0), *chosen);
  const ContractionOperands in(node.node());
  const auto numbers = [&](const Factor& x, int depth_axis) {
    return cast(dequantized(x, in.op.accumulator, depth_axis), node.dtype());
  };
  const Value a = numbers(in.a, -1);
  const Value b = numbers(in.b, node.as<MatMul>() != nullptr ? -2 : -1);
  return contract(node.node().op, a, b, node.dtype(), node.shape());
}

}  // namespace

Value softmax(Value x, int axis) {
  require_float(x, "the input of softmax");
  const Value rows = move_axis(x, axis, -1);
  return move_axis(x.graph().add(Softmax{}, {rows}, x.dtype(), rows.shape()), -1, axis);
}

Value norm(Value x, int first_axis, Norm options) {
  require_float(x, "the input of a norm");
  first_axis = checked_axis(first_axis, x.rank());
  Dims shape(x.shape().begin(), x.shape().begin() + first_axis);
  shape.push_back(element_count(std::span(x.shape()).subspan(first_axis)));
  return reshape(x.graph().add(options, {reshape(x, shape)}, x.dtype(), shape), x.shape());
}

Value attention(Value q, Value k, Value v, std::optional<Value> bias, Attention options,
                std::optional<Value> sinks) {
  require_float(q, "the queries");
  Guards& guards = q.guards();
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4 || k.dtype() != q.dtype() ||
      v.dtype() != q.dtype() || !guards.equal(q.dim(3), k.dim(3)) ||
      !guards.equal(k.dim(2), v.dim(2))) {
    fail("query {}, key {} and value {} do not suit each other", shape_text(q), shape_text(k),
         shape_text(v));
  }
  // Kernels may take a row's largest score, and hide keys, before they scale.
  if (options.scale < 0) {
    q = -q;
    options.scale = -options.scale;
  }
  Dims heads;
  for (const Value x : {q, k, v}) heads = broadcast_shapes(guards, heads, {x.dim(0), x.dim(1)});
  const auto per_head = [&](Value x, const Dim& rows, const Dim& columns) {
    return broadcast_to(x, {heads[0], heads[1], rows, columns});
  };
  Values inputs = {per_head(q, q.dim(2), q.dim(3)), per_head(k, k.dim(2), q.dim(3)),
                   per_head(v, k.dim(2), v.dim(3))};
  share_heads(inputs[1], inputs[2]);
  if (bias) {
    inputs.push_back(per_head(cast(*bias, q.dtype()), q.dim(2), k.dim(2)));
    options.operands.push_back(Attention::Operand::bias);
  }
  if (sinks) {
    inputs.push_back(per_head(cast(*sinks, q.dtype()), q.dim(2), 1));
    options.operands.push_back(Attention::Operand::sinks);
  }
  const Dims shape = {heads[0], q.dim(2), heads[1], v.dim(3)};
  if (k.dim(2) == 0) return move_axis(broadcast_to(scalar_like(q, 0), shape), 2, 1);
  return move_axis(q.graph().add(options, std::move(inputs), q.dtype(), shape), 2, 1);
}

Value rows_of_pool(Value pool, Value pages) {
  const Dims shape = {pages.dim(0), pool.dim(0), pages.dim(1), pool.dim(2), pool.dim(1)};
  const Dims strides = Layout::dense(pool.shape()).strides;
  return gather(view(pool, {shape, {0, strides[0], 0, strides[2], strides[1]}, 0}),
                {reshape(pages, {pages.dim(0), 1, pages.dim(1), 1})}, {.checked = false});
}

std::optional<Value> decompose(Value composite) {
  std::optional<Value> wide;
  if (composite.as<Softmax>() != nullptr) {
    wide = decompose_softmax(widened(composite.input(0)));
  } else if (const auto* norm = composite.as<Norm>()) {
    wide = decompose_norm(widened(composite.input(0)), *norm);
  } else if (composite.as<GroupNorm>() != nullptr) {
    wide = decompose_group_norm(composite);
  } else if (composite.as<Recurrence>() != nullptr) {
    wide = decompose_recurrence(composite);
  } else if (composite.as<Attention>() != nullptr) {
    const AttentionOperands in(composite.node());
    wide = in.pages != nullptr ? without_pages(composite) : decompose_attention(in);
  } else if (const Contraction* op = contraction_of(composite.node().op);
             op != nullptr && op->is_quantized()) {
    wide = decompose_quantized(composite);
  }
  return wide ? std::optional(cast(*wide, composite.dtype())) : std::nullopt;
}

}  // namespace roost
