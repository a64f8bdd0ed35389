// An element's random bits are a hash of its position and of a seed that the run is fed, so they
// fuse like any Map, are the same on every device, and change without a new plan.
#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/cut.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/scope.h"

namespace roost::onnx {
namespace {

Value word(Graph& graph, std::uint64_t bits) {
  return scalar(graph, DType::uint64, Scalar::of_integer(std::bit_cast<std::int64_t>(bits)));
}

// Number `position` of the SplitMix64 sequence that starts from `state`.
Value split_mix(Value state, Value position) {
  Graph& graph = state.graph();
  const auto fold = [](Value x, int bits) {
    return map(Function::bit_xor, x, map(Function::shift_right, x, bits));
  };
  Value z = state + (position + 1) * word(graph, 0x9E3779B97F4A7C15U);
  z = fold(z, 30) * word(graph, 0xBF58476D1CE4E5B9U);
  z = fold(z, 27) * word(graph, 0x94D049BB133111EBU);
  return fold(z, 31);
}

// The random numbers of one node in one run.
class Draws {
 public:
  // A node with a seed of its own draws the same series of runs in each new Session.
  Draws(const OpContext& op, std::optional<std::uint64_t> own_seed) : key_(key_of(op, own_seed)) {}
  explicit Draws(const OpContext& op) : Draws(op, float_seed(op)) {}

  // In (0, 1), as float32 unless `wanted` is float64.
  Value uniform(const Dims& shape, DType wanted = DType::float32) {
    Graph& graph = key_.graph();
    const bool is_double = wanted == DType::float64;
    const int digits = is_double ? 52 : 23;
    const Value state = map(Function::copy, split_mix(key_, word(graph, streams_++)));
    const Value bits = split_mix(state, iota(graph, element_count(shape), DType::uint64));
    const Value whole = cast(map(Function::shift_right, bits, 64 - digits),
                             is_double ? DType::float64 : DType::float32);
    return reshape((whole + 0.5) * std::ldexp(1, -digits), shape);
  }

  // By the transform of Box and Muller.
  Value normal(const Dims& shape, DType wanted) {
    const Value radius = sqrt(log(uniform(shape, wanted)) * -2);
    return radius * cos(uniform(shape, wanted) * (2 * std::numbers::pi));
  }

 private:
  static std::optional<std::uint64_t> float_seed(const OpContext& op) {
    if (!op.has_attribute("seed")) return std::nullopt;
    return std::bit_cast<std::uint32_t>(op.attribute<float>("seed"));
  }

  static Value key_of(const OpContext& op, std::optional<std::uint64_t> own_seed) {
    Trace& trace = op.scope().trace();
    if (!trace.seed) throw Cut();
    const Value origin =
        own_seed ? split_mix(word(op.graph(), *own_seed), word(op.graph(), 0))
                 : split_mix(pick(*trace.seed, 0, 0), word(op.graph(), trace.random_nodes++));
    return split_mix(origin, pick(*trace.seed, 0, 1));
  }

  Value key_;
  std::uint64_t streams_ = 0;
};

DType result_dtype(const OpContext& op, DType fallback) {
  return element_type(op.attribute("dtype", element_type(fallback).code)).dtype;
}

using Distribution = Value (*)(const OpContext& op, const Dims& shape, DType dtype);

Value uniform(const OpContext& op, const Dims& shape, DType dtype) {
  const double low = op.attribute("low", 0.0F);
  return Draws(op).uniform(shape, dtype) * (op.attribute("high", 1.0F) - low) + low;
}

Value normal(const OpContext& op, const Dims& shape, DType dtype) {
  return Draws(op).normal(shape, dtype) * op.attribute("scale", 1.0F) + op.attribute("mean", 0.0F);
}

template <Distribution draw>
Value of_given_shape(OpContext& op) {
  const Dims shape = fixed_shape(dim_values(op.graph(), to_dims(op.attribute<Ints>("shape"))));
  const DType dtype = result_dtype(op, DType::float32);
  return cast(draw(op, shape, dtype), dtype);
}

template <Distribution draw>
Value like_input(OpContext& op) {
  const DType dtype = result_dtype(op, op.input(0).dtype());
  return cast(draw(op, op.input(0).shape(), dtype), dtype);
}

Value bernoulli(OpContext& op) {
  const Value chance = widen(op.input(0));
  return cast(less(Draws(op).uniform(chance.shape(), chance.dtype()), chance),
              result_dtype(op, op.input(0).dtype()));
}

// The largest of the log-probabilities plus Gumbel noise is a sample.
Value multinomial(OpContext& op) {
  const Value x = widen(op.input(0, 2));
  const std::int64_t samples = op.has_attribute("sample_size") ? op.count("sample_size") : 1;
  const Value noise = -log(-log(Draws(op).uniform({x.dim(0), samples, x.dim(1)}, x.dtype())));
  return cast(reduce(unsqueeze(x, 1) + noise, Reduction::argmax, {2}),
              result_dtype(op, DType::int32));
}

Values dropout(OpContext& op) {
  const Value x = op.input(0);
  if (!op.has_input(2) || fixed_integer(op.input(2)) == 0) {
    return {x, filled(op.graph(), x.shape(), op.opset() >= 10 ? DType::boolean : x.dtype(), 1)};
  }
  const Value wide = widen(x);
  const Value ratio =
      op.has_input(1) ? cast(reshape(op.input(1), {}), wide.dtype()) : scalar_like(wide, 0.5);
  std::optional<std::uint64_t> seed;
  if (op.has_attribute("seed")) seed = op.attribute<std::int64_t>("seed");
  const Value kept = less(ratio, Draws(op, seed).uniform(x.shape(), wide.dtype()));
  return {cast(wide * cast(kept, wide.dtype()) / (1 - ratio), x.dtype()), kept};
}

OpSchema drawing(std::string_view name, int since, std::function<Results(OpContext&)> lower) {
  return {.name = name, .since = since, .lower = std::move(lower), .random = true};
}

}  // namespace

OpFamily random_ops() {
  return {"Random numbers",
          {
              drawing("Bernoulli", 15, bernoulli),
              drawing("Dropout", 7, dropout),
              drawing("Multinomial", 7, multinomial),
              drawing("RandomNormal", 1, of_given_shape<normal>),
              drawing("RandomNormalLike", 1, like_input<normal>),
              drawing("RandomUniform", 1, of_given_shape<uniform>),
              drawing("RandomUniformLike", 1, like_input<uniform>),
          }};
}

}  // namespace roost::onnx
