// Inputs are the learning rate, the step, and then lists of one length: tensors, their gradients,
// and each kind of state. Outputs are the new tensors, and then each kind of new state.
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

struct Step {
  Value rate;
  Value number;
  Value x;
  /// With the regularisation term.
  Value gradient;
  Values states;
};

auto optimizer(int state_count, Values (*update)(const OpContext& op, const Step& step)) {
  return [state_count, update](OpContext& op) {
    const int count = (op.input_count() - 2) / (2 + state_count);
    if (count < 1 || op.input_count() != 2 + count * (2 + state_count)) {
      fail("it needs {} inputs for each tensor, after the rate and the step", 2 + state_count);
    }
    Items results(static_cast<std::size_t>(count) * (1 + state_count));
    for (int i = 0; i < count; ++i) {
      const auto list = [&](int index) { return op.input(2 + index * count + i); };
      const Value x = list(0);
      Step step = {cast(op.input(0), x.dtype()), cast(op.input(1), x.dtype()), x,
                   list(1) + x * op.attribute("norm_coefficient", 0.0F)};
      for (int state = 0; state < state_count; ++state) step.states.push_back(list(2 + state));
      const Values updated = update(op, step);
      for (int kind = 0; kind <= state_count; ++kind) results[kind * count + i] = updated[kind];
    }
    return results;
  };
}

Values adagrad(const OpContext& op, const Step& step) {
  const Value rate = step.rate / (step.number * op.attribute("decay_factor", 0.0F) + 1);
  const Value squares = step.states[0] + step.gradient * step.gradient;
  return {step.x - rate * step.gradient / (sqrt(squares) + op.attribute("epsilon", 1e-6F)),
          squares};
}

Values adam(const OpContext& op, const Step& step) {
  const double alpha = op.attribute("alpha", 0.9F);
  const double beta = op.attribute("beta", 0.999F);
  const Value average = step.states[0] * alpha + step.gradient * (1 - alpha);
  const Value squares = step.states[1] * beta + step.gradient * step.gradient * (1 - beta);
  const Value correction = sqrt(1 - pow(beta, step.number)) / (1 - pow(alpha, step.number));
  const Value rate = step.rate * select(less(0, step.number), correction, 1);
  const Value x = step.x - rate * average / (sqrt(squares) + op.attribute("epsilon", 1e-6F));
  return {scaled(x, 1 - op.attribute("norm_coefficient_post", 0.0F)), average, squares};
}

Values momentum(const OpContext& op, const Step& step) {
  const double alpha = op.attribute<float>("alpha");
  const Value beta =
      select(less(0, step.number), op.attribute<float>("beta"), scalar_like(step.x, 1));
  const Value velocity = step.states[0] * alpha + step.gradient * beta;
  const bool nesterov = op.choice<bool>("mode", {{"standard", false}, {"nesterov", true}});
  return {step.x - step.rate * (nesterov ? step.gradient + velocity * alpha : velocity), velocity};
}

}  // namespace

OpFamily optimizer_ops() {
  return {"Optimizers",
          {
              {"Adagrad", 1, optimizer(1, adagrad)},
              {"Adam", 1, optimizer(2, adam)},
              {"Momentum", 1, optimizer(1, momentum)},
          },
          "ai.onnx.preview.training"};
}

}  // namespace roost::onnx
