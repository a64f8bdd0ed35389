#include "runtime/generation/sampler.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "graph/build.h"
#include "runtime/generation/paged_graph.h"
#include "tensor/device_state.h"

namespace roost::generation {
namespace {

constexpr std::int64_t kFewCandidates = 128;
constexpr double kNever = -std::numeric_limits<double>::infinity();

enum SamplerInput : std::uint8_t { kLogits, kSettings, kTokensBySlot, kHistory };
/// Of the settings, int32 [B, kSettingCount]. Floats travel as their bits.
enum Setting : std::uint8_t { kOwnSlot, kTemperature, kTopK, kTopP, kPenalty, kKey, kSettingCount };

Value setting(const Values& inputs, Setting index, DType dtype = DType::int32) {
  const Value column = slice(inputs[kSettings], 1, index, 1);
  return bitcast(broadcast_to(column, {inputs[kLogits].dim(0), 1}), dtype);
}

// result[b, i] = rows[b, columns[b, i]]
Value pick(Value rows, Value columns) {
  return gather(broadcast_to(unsqueeze(rows, 1), {rows.dim(0), columns.dim(1), rows.dim(1)}),
                {columns}, {.checked = false});
}

// The columns of each row's largest elements, in order. They lie in the groups that have the
// largest maxima, so no long row is sorted.
Value largest(Value x, std::int64_t count) {
  constexpr std::int64_t kShortRow = 2048;
  const std::int64_t width = x.dim(1).hint();
  const std::int64_t size = std::max<std::int64_t>(
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>((width - 1) / kShortRow + 1)), 8);
  if (width <= kShortRow || count * size >= width) {
    return slice(sort_positions(x, 1, {.descending = true}), 1, 0, std::min(count, width));
  }
  const Dim groups = ceil_div(width, size);
  const Value padded = pad(x, {0, 0}, {0, groups * size - width}, scalar_like(x, kNever));
  const Value maxima = reduce(reshape(padded, {x.dim(0), groups, size}), Reduction::max, {2});
  const Value members = reshape(
      unsqueeze(largest(maxima, count), 2) * static_cast<double>(size) + iota(x.graph(), size),
      {x.dim(0), count * size});
  const Value within = less(members, static_cast<double>(width));
  return pick(members, largest(select(within, pick(x, members), kNever), count));
}

// MurmurHash3's finalizer.
Value mixed(Value bits) {
  const auto fold = [](Value x, int shift) {
    return map(Function::bit_xor, x, map(Function::shift_right, x, shift));
  };
  return fold(fold(fold(bits, 16) * 0x85EBCA6BU, 13) * 0xC2B2AE35U, 16);
}

// The largest sum of a score and this noise is a draw from the softmax. The noise belongs to the
// token and not to its rank, so that a tie which rounds the other way seldom changes the draw.
Value gumbel_noise(Value tokens, Value key) {
  const Value bits = mixed(map(Function::bit_xor, mixed(cast(tokens, DType::uint32) + 1), key));
  const Value uniform = (cast(map(Function::shift_right, bits, 9), DType::float32) + 0.5) * 0x1p-23;
  return -map(Function::log, maximum(-map(Function::log, uniform), 0x1p-24));
}

Value draw_among(const Values& inputs, std::int64_t count) {
  const Value logits = inputs[kLogits];
  const Value tokens = largest(logits, count);
  const Value values = cast(pick(logits, tokens), DType::float32);
  const Value rank = iota(logits.graph(), tokens.dim(1), DType::int32);
  const Value scores = select(
      less(rank, setting(inputs, kTopK)),
      (values - slice(values, 1, 0, 1)) / setting(inputs, kTemperature, DType::float32), kNever);
  const Value weights = softmax(scores, 1);
  const Value before = scan(weights, Reduction::sum, 1) - weights;
  const Value kept = less(before, setting(inputs, kTopP, DType::float32)) | equal(rank, 0);
  const Value noisy = scores + gumbel_noise(tokens, setting(inputs, kKey, DType::uint32));
  const Value drawn =
      pick(tokens, reduce(select(kept, noisy, kNever), Reduction::argmax, {1}, true));
  // A row of NaN could give a column of the padding.
  return minimum(drawn, dim_value(logits.graph(), logits.dim(1) - 1));
}

Tracer chooser(std::optional<std::int64_t> candidates) {
  return [candidates](Graph& graph, const Values& inputs) -> Values {
    const Value tokens = cast(candidates ? draw_among(inputs, *candidates)
                                         : reduce(inputs[kLogits], Reduction::argmax, {1}, true),
                              DType::int32);
    const Value latest = inputs[kTokensBySlot];
    const Value slots = cast(setting(inputs, kOwnSlot), DType::int64);
    return {tokens, graph.add(Scatter{.in_place = true}, {latest, tokens, slots}, latest.dtype(),
                              latest.shape())};
  };
}

// As in transformers. A token that was seen twice writes the same number twice.
Values penalize(Graph& graph, const Values& inputs) {
  const Value logits = inputs[kLogits];
  const Value seen = with_last_sampled(inputs[kHistory], inputs[kTokensBySlot],
                                       squeeze(setting(inputs, kOwnSlot), 1));
  const Value scores = cast(pick(logits, seen), DType::float32);
  const Value penalty = setting(inputs, kPenalty, DType::float32);
  const Value lowered = select(less(scores, 0), scores * penalty, scores / penalty);
  const Value row = unsqueeze(iota(graph, logits.dim(0)), 1);
  const Value positions = row * dim_value(graph, logits.dim(1)) + cast(seen, DType::int64);
  return {graph.add(Scatter{}, {logits, cast(lowered, logits.dtype()), positions}, logits.dtype(),
                    logits.shape())};
}

std::vector<ProgramInput> sampler_inputs(bool with_history) {
  std::vector<ProgramInput> inputs = {
      {"logits", {true, false}}, {"settings", {true, false}}, {"latest", {}}};
  if (with_history) inputs.push_back({"history", {}});
  return inputs;
}

bool is_greedy(const Sampling& sampling) { return sampling.temperature == 0; }
bool is_penalized(const Draw& draw) { return draw.sampling.repetition_penalty != 1; }

// SplitMix64's number at that position.
std::int32_t key_of(const Draw& draw) {
  std::uint64_t z = draw.sampling.seed + draw.length * 0x9E3779B97F4A7C15U;
  z = (z ^ z >> 30U) * 0xBF58476D1CE4E5B9U;
  z = (z ^ z >> 27U) * 0x94D049BB133111EBU;
  return static_cast<std::int32_t>(z >> 32U);
}

Tensor settings_of(std::span<const Draw> draws, std::int64_t rows) {
  const auto bits = [](float x) { return std::bit_cast<std::int32_t>(x); };
  const Draw padding{.slot = kDiscarded};
  std::vector<std::int32_t> settings;
  for (std::int64_t row = 0; row < rows; ++row) {
    const Draw& draw = row < std::ssize(draws) ? draws[row] : padding;
    const Sampling& sampling = draw.sampling;
    const std::int32_t top_k =
        sampling.top_k > 0 ? sampling.top_k : std::numeric_limits<std::int32_t>::max();
    // The running sum may round to more than 1.
    const float top_p = sampling.top_p < 1 ? sampling.top_p : 2;
    settings.insert(settings.end(),
                    {draw.slot, bits(is_greedy(sampling) ? 1 : sampling.temperature),
                     is_greedy(sampling) ? 1 : top_k, bits(top_p),
                     bits(sampling.repetition_penalty), key_of(draw)});
  }
  return tensor(settings.data(), DType::int32, {rows, kSettingCount}, host_device());
}

// Each row is filled up with its last token.
Tensor history_of(std::span<const Draw> draws, std::int64_t rows) {
  std::int64_t width = 256;
  for (const Draw& draw : draws) {
    while (is_penalized(draw) && width < draw.length) width *= 2;
  }
  std::vector<Token> history(rows * width);
  for (std::int64_t row = 0; row < std::ssize(draws); ++row) {
    const Draw& draw = draws[row];
    if (!is_penalized(draw) || draw.known.empty()) continue;
    const std::span line = std::span(history).subspan(row * width, width);
    std::fill(std::ranges::copy(draw.known, line.begin()).out, line.end(),
              draw.length > std::ssize(draw.known) ? kLastSampled : draw.known.back());
  }
  return tensor(history.data(), DType::int32, {rows, width}, host_device());
}

}  // namespace

Sampler::Sampler(const Device& device, const ProgramOptions& options)
    : penalty_(device, options, sampler_inputs(true), penalize),
      greedy_(device, options, sampler_inputs(false), chooser(std::nullopt)),
      among_few_(device, options, sampler_inputs(false), chooser(kFewCandidates)),
      among_all_(device, options, sampler_inputs(false),
                 chooser(std::numeric_limits<Token>::max())) {}

Program& Sampler::program_for(std::span<const Draw> draws) {
  Program* program = &greedy_;
  for (const Draw& draw : draws) {
    if (is_greedy(draw.sampling)) continue;
    if (draw.sampling.top_k == 0 || draw.sampling.top_k > kFewCandidates) return among_all_;
    program = &among_few_;
  }
  return *program;
}

Tensor Sampler::sample(Tensor logits, std::span<const Draw> draws, const Tensor& latest) {
  const std::int64_t rows = logits.shape()[0];
  const Tensor settings = settings_of(draws, rows);
  if (std::ranges::any_of(draws, is_penalized)) {
    logits = penalty_.run(std::vector{logits, settings, latest, history_of(draws, rows)}).front();
  }
  return program_for(draws).run(std::vector{logits, settings, latest}).front();
}

void Sampler::compile(const Sampling& sampling, const Tensor& logits, const Tensor& latest) {
  const std::int64_t rows = logits.shape()[0];
  const std::vector<Draw> draws = {{sampling}};
  std::vector feed = {logits, settings_of(draws, rows), latest};
  program_for(draws).compile(feed);
  if (!is_penalized(draws.front())) return;
  feed.push_back(history_of(draws, rows));
  penalty_.compile(feed);
}

}  // namespace roost::generation
