#include "graph/ragged_cache.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// With fewer, a kernel would skip less than the spans cost. Padding alone hides the least.
constexpr std::int64_t kFewQueries = 16;
constexpr std::int64_t kFewKeys = 64;
constexpr std::int64_t kFewPaddedKeys = 256;

bool is_at_most(const Dim& dim, std::int64_t most) {
  return dim.is_constant() && dim.hint() <= most;
}

}  // namespace

// The spans come from the mask's values, so they serve every spelling of causality, padding and
// windows. Layers that share a mask share them.
std::optional<Value> find_visible_keys(Value node, const Uses& /*uses*/) {
  if (node.as<Attention>() == nullptr) return std::nullopt;
  const AttentionOperands in(node.node());
  if (in.bias == nullptr || in.spans != nullptr) return std::nullopt;
  Value mask = *in.bias;
  const Dims shape = mask.shape();
  const Dims strides = layout_of(mask).strides;
  const bool is_small = is_at_most(shape[2], kFewQueries) ||
                        is_at_most(shape[3], strides[2] == 0 ? kFewPaddedKeys : kFewKeys);
  // A bias that differs from head to head is more likely learned than a mask. A padded cache
  // has much to skip even for one query.
  if (strides[1] != 0 || (is_small && !reads_padded_cache(in)) ||
      element_count(shape).hint() == 0) {
    return std::nullopt;
  }
  for (const int axis : {0, 1, 2}) {
    if (strides[axis] == 0) mask = slice(mask, axis, 0, 1);
  }

  Graph& graph = node.graph();
  const Value count = cast(dim_value(graph, shape[3]), DType::int32);
  const Value key = iota(graph, shape[3], DType::int32);
  const Value from_back = equal(coordinate(graph, {2, 1}, 0, DType::int32), 0);
  const Value hidden = less_equal(unsqueeze(mask, 3), hiding_bias(mask.dtype()));
  const Value reaches =
      reduce(select(hidden, 0, select(from_back, count - key, key + 1)), Reduction::max, {-1});
  const Value back = slice(reaches, 3, 0, 1);
  const Value front = slice(reaches, 3, 1, 1);
  const Value zeros = reduce(cast(equal(mask, 0), DType::int32), Reduction::sum, {-1}, true);

  // A row with no zero keeps all its keys: if all are masked alike, all count.
  const Value spans =
      concat({select(less(0, zeros), count - back, 0), select(equal(zeros, 0), count, front),
              cast(equal(zeros, back + front - count), DType::int32)},
             3);
  Attention op = in.op;
  op.operands.push_back(Attention::Operand::spans);
  Values inputs = node.node().inputs;
  inputs.push_back(broadcast_to(spans, {shape[0], shape[1], shape[2], 3}));
  return graph.add(op, std::move(inputs), node.dtype(), node.shape());
}

}  // namespace roost
