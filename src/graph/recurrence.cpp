#include "graph/recurrence.h"

#include "graph/build.h"
#include "graph/loops.h"

namespace roost {
namespace {

Value pick(Value x, int axis, std::int64_t position) {
  return squeeze(slice(x, axis, position, 1), axis);
}

Values next_states(Value node, int direction, Value input, const Values& states) {
  const Value weights = pick(node.input(Recurrence::kWeights), 0, direction);
  const Value recurred = cast(matmul(cast(states[0], weights.dtype()), weights), node.dtype());
  const auto gate = [&](Value all, int index) {
    return slice(all, 1, node.dim(3) * index, node.dim(3));
  };
  const auto sigmoid = [](Value x) { return map(Function::sigmoid, x); };
  const auto tanh = [](Value x) { return map(Function::tanh, x); };
  if (node.as<Recurrence>()->cell == Recurrence::Cell::lstm) {
    const Value all = input + recurred;
    const Value memory =
        sigmoid(gate(all, 2)) * states[1] + sigmoid(gate(all, 0)) * tanh(gate(all, 3));
    return {sigmoid(gate(all, 1)) * tanh(memory), memory};
  }
  const Value update = sigmoid(gate(input, 0) + gate(recurred, 0));
  const Value reset = sigmoid(gate(input, 1) + gate(recurred, 1));
  const Value past = gate(recurred, 2) + pick(node.input(Recurrence::kBias), 0, direction);
  return {(1 - update) * tanh(gate(input, 2) + reset * past) + update * states[0]};
}

}  // namespace

Values run_pass(const RecurrentPass& pass) {
  const Dim& steps = pass.inputs.dim(0);
  const auto in_order = [&](Value x) {
    return pass.backward ? slice(x, 0, steps - 1, steps, -1) : x;
  };
  const std::optional<Scalar> known = known_scalar(pass.live);
  const bool masks = !known || known->integer == 0;
  LoopValues inputs{pass.states, {in_order(pass.inputs)}};
  if (masks) inputs.scanned.push_back(in_order(unsqueeze(pass.live, 2)));
  const LoopValues given = loop(steps, inputs, [&](const LoopValues& trip) {
    Values next = pass.step(trip.scanned[0], trip.carried);
    for (std::size_t i = 0; masks && i < next.size(); ++i) {
      next[i] = select(trip.scanned[1], next[i], trip.carried[i]);
    }
    return LoopValues{next, {next[0]}};
  });
  Values results = {
      in_order(masks ? select(inputs.scanned[1], given.scanned[0], 0) : given.scanned[0])};
  results.insert(results.end(), given.carried.begin(), given.carried.end());
  return results;
}

Value decompose_recurrence(Value node) {
  const Recurrence& op = *node.as<Recurrence>();
  Values directions;
  for (int direction = 0; direction < node.dim(2).hint(); ++direction) {
    Values states;
    for (int i = 0; i < op.states(); ++i) {
      states.push_back(pick(pick(node.input(Recurrence::kStates), 2, direction), 0, i));
    }
    Values parts = run_pass({.inputs = pick(node.input(Recurrence::kInputs), 2, direction),
                             .states = states,
                             .live = node.input(Recurrence::kLive),
                             .backward = direction > 0 || op.starts_backward,
                             .step = [&](Value input, const Values& given) {
                               return next_states(node, direction, input, given);
                             }});
    for (std::size_t i = 1; i < parts.size(); ++i) parts[i] = unsqueeze(parts[i], 0);
    directions.push_back(unsqueeze(concat(parts, 0), 2));
  }
  return concat(directions, 2);
}

}  // namespace roost
