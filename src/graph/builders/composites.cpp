#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

void require_float(Value x, std::string_view op) {
  if (!is_float(x.dtype())) fail("{} does not take {}", op, name_of(x.dtype()));
}

Value widened(Value x) { return x.dtype() == DType::float64 ? x : cast(x, DType::float32); }

Value over_rows(Value x, Reduction reduction) { return reduce(x, reduction, {-1}, true); }

Value decompose_softmax(Value x) {
  const Value weights = map(Function::exp, x - over_rows(x, Reduction::max));
  return weights / over_rows(weights, Reduction::sum);
}

Value decompose_norm(Value x, const Norm& norm) {
  if (norm.centered) x = x - over_rows(x, Reduction::mean);
  return x / map(Function::sqrt, over_rows(x * x, Reduction::mean) + norm.epsilon);
}

Value decompose_attention(const Values& inputs, const Attention& attention) {
  Value scores = matmul(widened(inputs[0]), move_axis(widened(inputs[1]), 2, 3)) * attention.scale;
  if (inputs.size() > 3) scores = scores + widened(inputs[3]);
  return move_axis(matmul(softmax(scores, -1), widened(inputs[2])), 1, 2);
}

}  // namespace

Value softmax(Value x, int axis) {
  require_float(x, "softmax");
  const Value rows = move_axis(x, axis, -1);
  return move_axis(x.graph().add(Softmax{}, {rows}, x.dtype(), rows.shape()), -1, axis);
}

Value norm(Value x, int first_axis, Norm options) {
  require_float(x, "a norm");
  first_axis = checked_axis(first_axis, x.rank());
  Dims shape(x.shape().begin(), x.shape().begin() + first_axis);
  shape.push_back(product(std::span(x.shape()).subspan(first_axis)));
  return reshape(x.graph().add(options, {reshape(x, shape)}, x.dtype(), shape), x.shape());
}

Value attention(Value q, Value k, Value v, std::optional<Value> bias, double scale) {
  require_float(q, "attention");
  Guards& guards = q.guards();
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4 || k.dtype() != q.dtype() ||
      v.dtype() != q.dtype() || !guards.equal(q.dim(3), k.dim(3)) ||
      !guards.equal(k.dim(2), v.dim(2))) {
    fail("query {}, key {} and value {} do not suit each other", to_string(hints(q.shape())),
         to_string(hints(k.shape())), to_string(hints(v.shape())));
  }
  Dims heads;
  for (const Value x : {q, k, v}) heads = broadcast_shapes(guards, heads, {x.dim(0), x.dim(1)});
  const auto per_head = [&](Value x, const Dim& rows, const Dim& columns) {
    return broadcast_to(x, {heads[0], heads[1], rows, columns});
  };
  Values inputs = {per_head(q, q.dim(2), q.dim(3)), per_head(k, k.dim(2), q.dim(3)),
                   per_head(v, k.dim(2), v.dim(3))};
  if (bias) inputs.push_back(per_head(cast(*bias, q.dtype()), q.dim(2), k.dim(2)));
  const Dims shape = {heads[0], q.dim(2), heads[1], v.dim(3)};
  if (k.dim(2) == 0) return move_axis(broadcast_to(scalar_like(q, 0), shape), 2, 1);
  return move_axis(q.graph().add(Attention{scale}, std::move(inputs), q.dtype(), shape), 2, 1);
}

std::optional<Value> decompose(Value composite) {
  std::optional<Value> wide;
  if (composite.as<Softmax>() != nullptr) {
    wide = decompose_softmax(widened(composite.input(0)));
  } else if (const auto* norm = composite.as<Norm>()) {
    wide = decompose_norm(widened(composite.input(0)), *norm);
  } else if (const auto* attention = composite.as<Attention>()) {
    wide = decompose_attention(composite.node().inputs, *attention);
  }
  return wide ? std::optional(cast(*wide, composite.dtype())) : std::nullopt;
}

}  // namespace roost
