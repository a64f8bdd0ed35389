// The layers of hybrid language models that carry a state, and whose requests may be packed end to
// end along one axis of tokens.
#include "onnx/ops/activations.h"
#include "onnx/ops/attention_parts.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/state_space.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange = {.checked = false};

struct Requests {
  /// For each request, its first token and the one after its last.
  Value starts;
  Value ends;
  /// For each token, its request and its position in that.
  Value request;
  Value position;
};

Requests requests_of(Value offsets, const Dim& tokens) {
  if (offsets.rank() != 1 || offsets.guards().less(offsets.dim(0), 2)) {
    fail("the cumulative lengths, {}, are not [requests + 1]", shape_text(offsets));
  }
  const Dim count = offsets.dim(0) - 1;
  offsets = checked_below(offsets, tokens + 1);
  const Value starts = slice(offsets, 0, 0, count);
  const Value ends = slice(offsets, 0, 1, count);
  const Value token = iota(offsets.graph(), tokens);
  const Value is_after = less_equal(ends, unsqueeze(token, 1));
  const Value request = checked_below(sum(cast(is_after, DType::int64), {1}), count);
  return {starts, ends, request, token - take(starts, 0, request, kInRange)};
}

Requests equal_requests(Graph& graph, const Dim& count, const Dim& length) {
  const Value starts = iota(graph, count) * dim_value(graph, length);
  const auto along_tokens = [&](int axis) {
    return merge_axes(coordinate(graph, {count, length}, axis), 0, 2);
  };
  return {starts, starts + dim_value(graph, length), along_tokens(0), along_tokens(1)};
}

// Tokens, [tokens, ...], and what came before those of each request, [requests, length, ...].
class History {
 public:
  History(const Requests& requests, Value past, Value tokens)
      : requests_(requests), past_(past), tokens_(tokens) {
    const Dims shape = {requests.starts.dim(0), past.dim(1)};
    require_shape(past, joined(shape, dims_between(tokens, 1, tokens.rank())), "the past");
  }

  /// For each token, the one that lies this far before it.
  Value earlier(const Dim& distance) const {
    if (distance == 0) return tokens_;
    return at(requests_.request, requests_.position - dim_like(requests_.position, distance));
  }

  /// The past of the next call.
  Value present() const {
    const Dims shape = dims_between(past_, 0, 2);
    if (shape[1] == 0) return past_;
    const Value first = requests_.ends - requests_.starts - dim_like(requests_.ends, shape[1]);
    return at(coordinate(past_.graph(), shape, 0),
              unsqueeze(first, 1) + iota(past_.graph(), shape[1]));
  }

 private:
  Value at(Value request, Value position) const {
    const Value row = (request + 1) * dim_like(request, past_.dim(1)) + position;
    const Value old = take(merge_axes(past_, 0, 2), 0, row, kInRange);
    if (tokens_.dim(0) == 0) return old;
    const Value token = take(requests_.starts, 0, request, kInRange) + position;
    Dims shape = position.shape();
    shape.resize(old.rank(), 1);
    return select(reshape(less(position, 0), shape), old, take(tokens_, 0, token, kInRange));
  }

  Requests requests_;
  Value past_;
  Value tokens_;
};

Values packed_causal_conv(OpContext& op) {
  const Value x = op.input(0, 2);
  const Value weight = widened(op.input(1, 3));
  const std::int64_t taps = unrolled_count(op.guards(), weight.dim(2));
  const std::int64_t dilation = op.has_attribute("dilation") ? op.count("dilation") : 1;
  if (taps == 0) fail("the kernel has no tap");
  require_shape(weight, {x.dim(1), 1, taps}, "weight");
  const Value past = op.input(4, 3);
  require_shape(past, {past.dim(0), x.dim(1), Dim(taps - 1) * dilation}, "initial_state");
  const History history(requests_of(op.input(2), x.dim(0)), move_axis(past, 1, 2), x);
  Values terms;
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    terms.push_back(widened(history.earlier((taps - 1 - tap) * dilation)) *
                    squeeze(pick(weight, 2, tap), 1));
  }
  if (op.has_input(3)) terms.push_back(along_axis_of(widened(op.input(3, 1)), 1, x));
  const Value y = combine(Function::add, terms);
  const bool gated =
      op.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}});
  return {cast(gated ? swish(y, 1) : y, x.dtype()), move_axis(history.present(), 1, 2)};
}

// Query, key and value, as [..., heads, features]. Packed, they get their sizes from the state.
Values delta_net_heads(const OpContext& op) {
  if (op.has_input(1) || op.has_input(2)) return {op.input(0), op.input(1), op.input(2)};
  const Value x = op.input(0);
  const Value state = op.input(6, 4);
  const Dim values = state.dim(1) * state.dim(2);
  if (x.rank() == 0 || !op.guards().less(values, x.dim(-1))) {
    fail("packed input {} is too narrow for the state {}", shape_text(x), shape_text(state));
  }
  const Dim key_heads = divide_evenly(op.guards(), x.dim(-1) - values, state.dim(3) * 2);
  const Dim keys = key_heads * state.dim(3);
  const auto part = [&](const Dim& start, const Dim& heads, const Dim& size) {
    return reshape_axes(slice(x, -1, start, heads * size), x.rank() - 1, x.rank(), {heads, size});
  };
  return {part(0, key_heads, state.dim(3)), part(keys, key_heads, state.dim(3)),
          part(keys * 2, state.dim(1), state.dim(2))};
}

// `x` is [tokens, heads, 1 or key features].
Value log_decay(const OpContext& op, Value x) {
  enum class Gate : std::uint8_t { none, softplus, sigmoid };
  const Gate gate = op.choice<Gate>("gate_activation", {{"none", Gate::none},
                                                        {"softplus", Gate::softplus},
                                                        {"qwen", Gate::softplus},
                                                        {"sigmoid", Gate::sigmoid},
                                                        {"kda", Gate::sigmoid}});
  if (gate == Gate::none) return x;
  const Value rate = exp(along_axis_of(op.input(7, 1), 1, x));
  const Dim biases = divide_evenly(op.guards(), element_count(op.input(8).shape()), x.dim(1));
  x = x + broadcast_to(reshape(op.input(8), {x.dim(1), biases}), x.shape());
  return gate == Gate::softplus ? -rate * softplus(x)
                                : sigmoid(rate * x) * op.attribute("gate_lower_bound", -5.0F);
}

Values gated_delta_net(OpContext& op) {
  check_update_rule(op);
  Guards& guards = op.guards();
  const Values qkv = delta_net_heads(op);
  const int leading = qkv[2].rank() - 2;
  if (qkv[0].rank() != qkv[2].rank() || (leading != 1 && (leading != 2 || op.has_input(3)))) {
    fail("query {} and value {} are not both [tokens, heads, features], nor unpacked batches",
         shape_text(qkv[0]), shape_text(qkv[2]));
  }
  const Dims token_shape = dims_between(qkv[2], 0, leading);
  const Dim tokens = element_count(token_shape);
  const Dim heads = qkv[2].dim(-2);
  require_shape(qkv[0], joined(token_shape, {qkv[0].dim(-2), qkv[0].dim(-1)}), "query");
  require_shape(qkv[1], qkv[0].shape(), "key");
  const auto by_token = [&](Value x) { return merge_axes(widened(x), 0, leading); };
  const auto per_head = [&](Value x, const Dims& features, std::string_view name) {
    require_shape(x, joined(joined(token_shape, {heads}), features), name);
    return features.empty() ? unsqueeze(by_token(x), 2) : by_token(x);
  };
  const auto unit = [&](Value x) {
    return op.flag("qk_l2_norm") ? x / sqrt(sum(x * x, {2}, true) + 1e-12) : x;
  };

  // Packed requests run side by side, each padded with tokens that leave its state as it is.
  std::optional<Requests> requests;
  if (op.has_input(3)) requests = requests_of(op.input(3), tokens);
  const Dim batch = requests       ? requests->starts.dim(0)
                    : leading == 2 ? token_shape[0]
                                   : op.input(6, 4).dim(0);
  const auto by_request = [&](Value x) {
    if (!requests) {
      const Dim length = leading == 2 ? token_shape[1] : divide_evenly(guards, tokens, batch);
      return move_axis(reshape_axes(x, 0, 1, {batch, length}), 1, 2);
    }
    const Value token = unsqueeze(requests->starts, 1) + iota(op.graph(), tokens);
    const Value is_own = reshape(less(token, unsqueeze(requests->ends, 1)), {batch, tokens, 1, 1});
    return move_axis(select(is_own, take(x, 0, token, kInRange), 0), 1, 2);
  };
  const Dims state_shape = {batch, heads, qkv[2].dim(-1), qkv[1].dim(-1)};
  const Value past =
      op.has_input(6) ? op.input(6) : filled(op.graph(), state_shape, DType::float32, 0);
  require_shape(past, state_shape, "initial_state");
  LinearOperands in = {by_request(unit(by_token(qkv[0]))), by_request(unit(by_token(qkv[1]))),
                       by_request(by_token(qkv[2])), move_axis(past, 2, 3)};
  if (const std::optional<Value> decay = op.optional_input(4)) {
    const Dims features = decay->rank() > leading + 1 ? Dims{state_shape[3]} : Dims{};
    in.decay = by_request(log_decay(op, per_head(*decay, features, "decay")));
  }
  if (op.has_input(5)) {
    const Value beta = per_head(op.input(5), {}, "beta");
    const bool is_logit = op.choice<bool>("beta_activation", {{"none", false}, {"sigmoid", true}});
    in.beta = by_request(is_logit ? sigmoid(beta) : beta);
  }
  const Values results = linear_attention(in);
  Value y = merge_axes(move_axis(results[0], 1, 2), 0, 2);
  if (requests) {
    y = take(y, 0, requests->request * dim_like(requests->request, tokens) + requests->position,
             kInRange);
  }
  return {cast(reshape(y * attention_scale(op, in.q), qkv[2].shape()), qkv[2].dtype()),
          move_axis(results[1], 2, 3)};
}

// The ids and any segments have one axis. The inputs from `first` on are past_ids, head_offsets
// and eos_token_id.
Values hashed_ngrams(const OpContext& op, Value ids, const Requests& requests, int first,
                     const std::optional<History>& segments) {
  const std::int64_t longest = unrolled_count(op.guards(), op.count("max_ngram_size"));
  const Dim heads = op.count("n_head_per_ngram");
  const Value multipliers = op.input(1, 1);
  if (longest < 2 || op.guards().less(multipliers.dim(0), longest)) {
    fail("max_ngram_size must be from 2 to the count of multipliers, but is {}", longest);
  }
  const bool has_end = op.has_input(first + 2);
  const Value padding = has_end ? reshape(op.input(first + 2), {})
                                : dim_like(ids, op.attribute<std::int64_t>("pad_id"));
  const Dims past_shape = {requests.starts.dim(0), longest - 1};
  const Value past = op.optional_input(first).value_or(broadcast_to(padding, past_shape));
  require_shape(past, past_shape, "past_ids");
  const History history(requests, past, ids);

  Values mixes = {ids * pick(multipliers, 0, 0)};
  Value is_cut = filled(op.graph(), {}, DType::boolean, 0);
  for (std::int64_t distance = 1; distance < longest; ++distance) {
    const Value id = history.earlier(distance);
    if (has_end && op.flag("reset_on_eos")) is_cut = is_cut | equal(id, padding);
    if (segments) is_cut = is_cut | ~equal(segments->earlier(distance), segments->earlier(0));
    const Value term = select(is_cut, padding, id) * pick(multipliers, 0, distance);
    mixes.push_back(map(Function::bit_xor, mixes.back(), term));
  }
  const Value sizes = op.input(2);
  require_shape(sizes, {heads * (longest - 1)}, "vocab_sizes");
  const Value rest = rem(repeat_each(stack({mixes.begin() + 1, mixes.end()}, 1), 1, heads), sizes);
  return {plus_input(select(less(rest, 0), rest + sizes, rest), op, first + 1), history.present()};
}

// Without a past, the first segment of each request is taken to go on from it.
std::optional<History> segments_of(std::optional<Value> segments, const OpContext& op,
                                   const Requests& requests) {
  if (!segments) return std::nullopt;
  require_shape(*segments, op.input(0).shape(), "segment_ids");
  const Value flat = reshape(*segments, requests.request.shape());
  const Dims shape = {requests.starts.dim(0), op.count("max_ngram_size") - 1};
  const Value past =
      op.has_input(8) ? op.input(8, 2)
                      : broadcast_to(unsqueeze(take(flat, 0, requests.starts, kInRange), 1), shape);
  require_shape(past, shape, "past_segment_ids");
  return History(requests, past, flat);
}

Values ngram_hashes(OpContext& op) {
  const Value ids = op.input(0, 2);
  const Requests requests = equal_requests(op.graph(), ids.dim(0), ids.dim(1));
  Values results = hashed_ngrams(op, merge_axes(ids, 0, 2), requests, 3,
                                 segments_of(op.optional_input(6), op, requests));
  results[0] = reshape_axes(results[0], 0, 1, ids.shape());
  return results;
}

Values packed_ngram_hashes(OpContext& op) {
  const Requests requests = requests_of(op.input(3), op.input(0, 1).dim(0));
  const std::optional<History> segments = segments_of(op.optional_input(7), op, requests);
  Values results = hashed_ngrams(op, op.input(0), requests, 4, segments);
  if (segments) results.push_back(segments->present());
  return results;
}

}  // namespace

OpFamily microsoft_hybrid_ops() {
  return {
      "Layers of hybrid models",
      {
          {"GatedDeltaNet", 1, gated_delta_net,
           "No state_update. Each packed request takes as many steps as all have tokens."},
          {"NGramHashMapping", 1, ngram_hashes},
          {"VarlenCausalConvWithState", 1, packed_causal_conv, "No state_update or kernel_delta."},
          {"VarlenNGramHashMapping", 1, packed_ngram_hashes, "No state_update."},
      },
      kMicrosoftDomain};
}

}  // namespace roost::onnx
