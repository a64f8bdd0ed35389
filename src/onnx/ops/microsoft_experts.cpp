// Mixtures of experts, and their routers.
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/expert_weights.h"
#include "onnx/ops/families.h"
#include "onnx/ops/indexing.h"
#include "onnx/ops/packing.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange = {.checked = false};

// The positions of the largest along the last axis. Of equals, the first wins.
Value best_of(Value scores, std::int64_t count) {
  if (scores.guards().less(scores.dim(-1), count)) {
    fail("cannot choose {} of {}", count, scores.dim(-1).hint());
  }
  return slice(sort_positions(scores, -1, {.descending = true}), -1, 0, count);
}

// The rows that each expert takes, in groups of one size.
struct Groups {
  /// [groups], and [groups, rows].
  Value experts;
  Value tokens;
  /// The row of each choice among those of all groups. Without it, they are in order.
  std::optional<Value> places;
};

// With a group as large as an expert's even share, twice as many groups as experts hold any
// routing. No size then depends on data, and the host need not wait.
Groups grouped_by_expert(Value choices, const Dim& experts) {
  Graph& graph = choices.graph();
  const Dim count = element_count(choices.shape());
  const Value chosen = cast(reshape(choices, {count}), DType::int32);
  const Value tokens = reshape(coordinate(graph, choices.shape(), 0, DType::int32), {count});
  const Dim groups = experts * 2;
  if (graph.guards().less_equal(count, groups)) return {chosen, unsqueeze(tokens, 1), {}};

  const Dim rows = ceil_div(count, experts);
  const Value size = dim_like(chosen, rows);
  const Value takes = equal(along(iota(graph, experts, DType::int32), 0, 2), chosen);
  const Value so_far = scan(cast(takes, DType::int32), Reduction::sum, 1);
  const Value filled_groups = (pick(so_far, 1, count - 1) + size - 1) / size;
  const Value ends = scan(filled_groups, Reduction::sum, 0);
  const Value places = take(ends - filled_groups, 0, chosen, kInRange) * size +
                       index(so_far, {chosen, iota(graph, count, DType::int32)}, kInRange) - 1;
  const Value is_past = less_equal(ends, along(iota(graph, groups, DType::int32), 0, 2));
  const Value placed = scatter(filled(graph, {groups * rows}, DType::int32, 0), {places}, tokens);
  return {sum(cast(is_past, DType::int32), {1}), reshape(placed, {groups, rows}), places};
}

// Files from before swiglu_fusion, such as gpt-oss, have fc3's rows among fc1's and do not say so.
bool is_fused(const OpContext& op, bool has_up) {
  return op.attribute("swiglu_fusion", 0) != 0 ||
         (op.attribute("activation_type", "relu") == "swiglu" && !has_up);
}

// `up` is the second operand of a gated unit, if it has a projection of its own.
Value activated(const OpContext& op, Value x, std::optional<Value> up) {
  const std::string_view name = op.attribute("activation_type", "relu");
  const bool is_gated = name == "swiglu" || name == "geglu";
  const bool fused = is_fused(op, up.has_value());
  if (fused ? !is_gated || up : is_gated && !up) {
    fail("swiglu and geglu need either swiglu_fusion or fc3, and only they can be fused");
  }
  if (fused) {
    const Dim half = divide_evenly(op.guards(), x.dim(2), 2);
    const bool alternate = op.attribute("swiglu_fusion", 0) != 2;
    up = slice(x, 2, alternate ? 1 : half, half, alternate ? 2 : 1);
    x = slice(x, 2, 0, half, alternate ? 2 : 1);
  }
  if (name == "swiglu" && up) {
    const double limit = op.attribute("swiglu_limit", static_cast<float>(kInfinity));
    return swish(minimum(x, limit), op.attribute("activation_alpha", 1.0F)) *
           (clamp(*up, -limit, limit) + op.attribute("activation_beta", 0.0F));
  }
  if (name == "gelu" || name == "geglu") x = fast_gelu(x);
  if (name == "silu") x = swish(x, 1);
  if (name == "relu" || name == "relu2") x = maximum(x, 0);
  if (name == "relu2") x = x * x;
  return up ? x * *up : x;
}

struct Layers {
  ExpertWeights first;
  ExpertWeights last;
  std::optional<ExpertWeights> up;
};

// [tokens, choices], in the float type to compute in.
Value shares_of(const OpContext& op, Value logits, Value choices) {
  constexpr int kRouterWeights = 14;
  const bool normalizes = op.flag("normalize_routing_weights");
  const auto of_chosen = [&](Value x) { return take_along_axis(x, 1, choices, kInRange); };
  if (!op.has_input(kRouterWeights)) {
    return normalizes ? softmax(of_chosen(logits), 1) : of_chosen(softmax(logits, 1));
  }
  require_shape(op.input(kRouterWeights), logits.shape(), "router_weights");
  const Value shares = of_chosen(widened(op.input(kRouterWeights)));
  const Value total = sum(shares, {1}, true);
  return normalizes ? select(equal(total, 0), 0, shares / total) : shares;
}

Value mixture(const OpContext& op, const Layers& layers) {
  const Value x = merge_axes(op.input(0), 0, op.input(0).rank() - 1);
  const Value logits = widened(op.input(1));
  require_shape(logits, {x.dim(0), layers.first.values.dim(0)}, "router_probs");
  const Value choices = best_of(logits, op.has_attribute("k") ? op.count("k") : 1);
  const Groups groups = grouped_by_expert(choices, op.guards().fix(logits.dim(1)));
  const Value rows = take(x, 0, groups.tokens, kInRange);
  const auto through = [&](const ExpertWeights& layer) {
    return widened(apply_experts(rows, layer, groups.experts));
  };
  const Value hidden = activated(op, through(layers.first),
                                 layers.up ? std::optional(through(*layers.up)) : std::nullopt);
  Value y = merge_axes(apply_experts(cast(hidden, x.dtype()), layers.last, groups.experts), 0, 2);
  if (groups.places) y = take(y, 0, *groups.places, kInRange);
  y = widened(reshape_axes(y, 0, 1, choices.shape())) *
      unsqueeze(shares_of(op, logits, choices), 2);
  return reshape(cast(sum(y, {1}), x.dtype()), op.input(0).shape());
}

// One of fc1, fc2 and fc3, counted from 0.
struct LayerShape {
  int index = 0;
  Dim experts;
  Dim outputs;
  Dim depth;
};

template <class Read>
Layers layers_of(const OpContext& op, const Dim& inner, bool has_up, const Read& read) {
  const Dim experts = op.input(2, 3).dim(0);
  const Dim width = op.guards().fix(op.input(0).dim(-1));
  if (width == 0 || inner == 0) fail("the experts have no weights");
  return {read({0, experts, is_fused(op, has_up) ? inner * 2 : inner, width}),
          read({1, experts, width, inner}),
          has_up ? std::optional(read({2, experts, inner, width})) : std::nullopt};
}

void require_tokens(const OpContext& op) {
  require_float(op.input(0), "input");
  if (op.input(0).rank() < 2) fail("input {} is not [..., tokens, width]", shape_text(op.input(0)));
}

std::optional<Value> bias_of(const OpContext& op, int index, const LayerShape& layer) {
  if (!op.has_input(index)) return std::nullopt;
  require_shape(op.input(index), {layer.experts, layer.outputs}, "the experts' bias");
  return op.input(index);
}

Value float_mixture(OpContext& op) {
  require_tokens(op);
  const auto read = [&](const LayerShape& layer) {
    const Value values = op.input(2 + 2 * layer.index);
    require_shape(values, {layer.experts, layer.outputs, layer.depth}, "the experts' weights");
    return ExpertWeights{.values = values, .bias = bias_of(op, 3 + 2 * layer.index, layer)};
  };
  return mixture(op, layers_of(op, op.input(4, 3).dim(2), op.has_input(6), read));
}

// Only its shapes tell a file for CUDA, [experts, depth, outputs], from any other.
bool has_cutlass_tiles(const OpContext& op) {
  if (const std::int64_t stated = op.attribute("weights_prepacked", -1); stated != -1) {
    return stated == 1;
  }
  return !op.guards().equal(op.input(2, 3).dim(1), op.input(3).dim(1)) ||
         !op.guards().equal(op.input(5, 3).dim(1), op.input(0).dim(-1));
}

ExpertWeights quantized_layer(const OpContext& op, const LayerShape& layer) {
  Guards& guards = op.guards();
  const int first = 2 + 3 * layer.index;
  // Loading has refused any but 2, 4 and 8.
  const int bits =
      static_cast<int>(op.attribute(fmt::format("fc{}_expert_weight_bits", layer.index + 1),
                                    static_cast<int>(op.attribute("expert_weight_bits", 4))));
  const Dim block = op.attribute("block_size", 0) > 0 ? op.count("block_size") : layer.depth;
  divide_evenly(guards, block, 8 / bits);
  const Dims per_block = {layer.experts, layer.outputs, divide_evenly(guards, layer.depth, block)};
  Value bytes = op.input(first, 3);
  if (bytes.dtype() != DType::uint8) fail("weights must be uint8, not {}", name_of(bytes.dtype()));
  require_float(op.input(first + 1), "the experts' scales");
  const bool is_tiled = has_cutlass_tiles(op);
  if (is_tiled) bytes = from_cutlass_tiles(bytes, bits, layer.outputs, layer.depth);
  require_shape(bytes, {layer.experts, layer.outputs, floor_div(layer.depth, 8 / bits)},
                "the experts' weights");
  ExpertWeights weights = {.values = bytes,
                           .bits = bits,
                           .has_fragments = is_tiled,
                           .scales = reshape(op.input(first + 1), per_block),
                           .bias = bias_of(op, first + 2, layer)};
  if (const std::optional<Value> zeros = op.optional_input(11 + layer.index)) {
    const Dim count = zeros->rank() == 3 ? per_block[2] : layer.outputs;
    weights.zero_points = reshape(unpack_fields(*zeros, bits, count), per_block);
  }
  return weights;
}

Value quantized_mixture(OpContext& op) {
  require_tokens(op);
  const Value scales = op.input(3);
  if (scales.rank() < 2) fail("fc1_scales {} is not [experts, outputs, ...]", shape_text(scales));
  const Dim inner = op.guards().fix(
      divide_evenly(op.guards(), scales.dim(1), is_fused(op, op.has_input(8)) ? 2 : 1));
  const auto read = [&](const LayerShape& layer) { return quantized_layer(op, layer); };
  return mixture(op, layers_of(op, inner, op.has_input(8), read));
}

// Whether each is among the largest along the last axis.
Value is_among_best(Value scores, std::int64_t count) {
  const Value position = along(iota(scores.graph(), scores.dim(-1)), 0, 2);
  return reduce(equal(unsqueeze(best_of(scores, count), -2), position), Reduction::max, {-1});
}

Values group_router(OpContext& op) {
  if (op.input(0).rank() == 0) fail("logits cannot be a scalar");
  Value logits = widened(merge_axes(op.input(0), 0, op.input(0).rank() - 1));
  if (op.has_input(2)) logits = matmul(logits, move_axis(widened(op.input(2, 2)), 0, 1));
  require_shape(op.input(1), {logits.dim(1)}, "expert_bias");
  const Value shares = sigmoid(logits);
  const Value scores = shares + op.input(1);

  const auto count = [&](std::string_view name, std::int64_t fallback) {
    return op.has_attribute(name) ? op.count(name) : fallback;
  };
  const std::int64_t groups = count("n_group", 1);
  const std::int64_t size = op.guards().fix(divide_evenly(op.guards(), scores.dim(1), groups));
  const Value grouped = reshape_axes(scores, 1, 2, {groups, size});
  const Value leaders = best_of(grouped, std::min(count("group_topk", 2), size));
  const Value is_open = is_among_best(sum(take_along_axis(grouped, 2, leaders, kInRange), {2}),
                                      count("topk_group", 1));
  const Value open = merge_axes(select(unsqueeze(is_open, 2), grouped, -kInfinity), 1, 3);
  const Value routed = select(is_among_best(open, op.count("top_k")), log(maximum(shares, 1e-20)),
                              op.attribute("router_sentinel", -10000.0F));
  return {cast(routed, op.input(0).dtype()), scores, shares};
}

}  // namespace

OpFamily microsoft_expert_ops() {
  return {"Mixtures of experts",
          {
              {"MoE", 1, float_mixture, "No sparse mixer."},
              {"MoEGroupRouter", 1, group_router},
              {"QMoE", 1, quantized_mixture,
               "Integers of 2, 4 or 8 bits. No sparse mixer. `accuracy_level` has no effect."},
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
