// RNN, GRU and LSTM. The usual ones are a Recurrence, and the others a loop for each direction.
#include "onnx/ops/recurrent.h"

#include <algorithm>
#include <cctype>

#include "graph/recurrence.h"
#include "onnx/ops/activations.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/quantization.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/slicing.h"

namespace roost::onnx {
namespace {

using Activation = std::function<Value(Value)>;

// Hands out the numbers of an attribute in turn, to the activations that take one.
class Parameters {
 public:
  Parameters(const OpContext& op, std::string_view name) {
    if (op.has_attribute(name)) numbers_ = op.attribute<std::vector<float>>(name);
  }
  double next(double fallback) { return used_ < numbers_.size() ? numbers_[used_++] : fallback; }

 private:
  std::vector<float> numbers_;
  std::size_t used_ = 0;
};

Activation activation_named(std::string name, Parameters& alphas, Parameters& betas) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "sigmoid") return [](Value x) { return sigmoid(x); };
  if (name == "tanh") return [](Value x) { return tanh(x); };
  if (name == "relu") return [](Value x) { return maximum(x, 0); };
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "leakyrelu") return [a = alphas.next(0.01)](Value x) { return leaky_relu(x, a); };
  if (name == "elu") return [a = alphas.next(1)](Value x) { return elu(x, a); };
  if (name == "thresholdedrelu") {
    return [a = alphas.next(1)](Value x) { return thresholded_relu(x, a); };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2), b = betas.next(0.5)](Value x) { return hard_sigmoid(x, a, b); };
  }
  if (name == "affine") {
    return [a = alphas.next(1), b = betas.next(0)](Value x) { return affine(x, a, b); };
  }
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](Value x) { return scaled_tanh(x, a, b); };
  }
  fail("\"{}\" is not an activation", name);
}

// [depth, gates * hidden]: numbers, or codes with a scale and a zero point.
struct Weights {
  Value matrix;
  std::optional<Value> scale;
  std::optional<Value> zero_point;

  Value project(Value x) const {
    return scale ? dynamic_matmul(x, matrix, *scale, zero_point) : matmul(x, matrix);
  }
};

// One direction of a layer.
struct Cell {
  const OpContext& op;
  int direction = 0;
  std::span<const Activation> activations;
  Weights recurrence;
  /// [gates * hidden].
  Value recurrence_bias;

  Value activate(int index, Value x) const {
    const double limit = op.attribute("clip", 0.0F);
    return activations[index](limit > 0 ? clamp(x, -limit, limit) : x);
  }
  Value recur(Value hidden) const { return recurrence.project(hidden) + recurrence_bias; }
  Value gate(Value all, int index, int count = 1) const {
    const Dim& hidden = recurrence.matrix.dim(0);
    return slice(all, -1, hidden * index, hidden * count);
  }
};

// Each takes the step's projected input and the states, and gives the next states, hidden first.

Values rnn_step(const Cell& cell, Value x, const Values& states) {
  return {cell.activate(0, x + cell.recur(states[0]))};
}

Values gru_step(const Cell& cell, Value x, const Values& states) {
  const Value hidden = states[0];
  const auto recur = [&](Value from, int first, int count) {
    return matmul(from, cell.gate(cell.recurrence.matrix, first, count)) +
           cell.gate(cell.recurrence_bias, first, count);
  };
  const bool linear_first = cell.op.flag("linear_before_reset");
  const Value recurred = recur(hidden, 0, linear_first ? 3 : 2);
  const Value update = cell.activate(0, cell.gate(x, 0) + cell.gate(recurred, 0));
  const Value reset = cell.activate(0, cell.gate(x, 1) + cell.gate(recurred, 1));
  const Value past = linear_first ? reset * cell.gate(recurred, 2) : recur(reset * hidden, 2, 1);
  return {(1 - update) * cell.activate(1, cell.gate(x, 2) + past) + update * hidden};
}

Values lstm_step(const Cell& cell, Value x, const Values& states) {
  const Value gates = x + cell.recur(states[0]);
  const auto gate = [&](int index, Value memory) {
    const Value logit = cell.gate(gates, index);
    if (!cell.op.has_input(7)) return cell.activate(0, logit);
    const Value peepholes = pick(cell.op.input(7), 0, cell.direction);
    require_shape(peepholes, {memory.dim(1) * 3}, "each direction's peepholes");
    return cell.activate(0, logit + cell.gate(peepholes, index) * memory);
  };
  const Value input = gate(0, states[1]);
  const Value forget = cell.op.flag("input_forget") ? 1 - input : gate(2, states[1]);
  const Value memory = forget * states[1] + input * cell.activate(1, cell.gate(gates, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct Layer {
  int gates = 1;
  int states = 1;
  Names default_activations;
  Values (*step)(const Cell& cell, Value x, const Values& states) = nullptr;
  /// W and R are then transposed, and their scales and zero points are inputs 8 to 11.
  bool quantized = false;
};

std::vector<Activation> activations_of(const OpContext& op, const Layer& layer, int directions) {
  Names names;
  for (int i = 0; i < directions; ++i) {
    names.insert(names.end(), layer.default_activations.begin(), layer.default_activations.end());
  }
  if (op.has_attribute("activations")) {
    const auto& given = op.attribute<Names>("activations");
    if (given.size() < names.size()) fail("it needs {} activations", names.size());
    names = given;
  }
  Parameters alphas(op, "activation_alpha");
  Parameters betas(op, "activation_beta");
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    activations.push_back(activation_named(name, alphas, betas));
  }
  return activations;
}

// A node's inputs, with the batch on axis 1 and with all that it leaves out.
struct Operands {
  Value x;
  /// [directions, gates * hidden].
  Value input_bias;
  Value recurrence_bias;
  /// Each is [directions, batch, hidden].
  Values states;
  Value live;
  int directions = 1;
  bool starts_backward = false;
};

// Both of these give [steps, directions, batch, hidden], and then the last states.

Values run_loops(const OpContext& op, const Layer& layer, const Operands& in) {
  const std::vector<Activation> activations = activations_of(op, layer, in.directions);
  std::vector<Values> outputs(layer.states + 1);
  for (int d = 0; d < in.directions; ++d) {
    const auto weights = [&](int index) -> Weights {
      const Value matrix = pick(op.input(index), 0, d);
      if (!layer.quantized) return {move_axis(matrix, 0, 1)};
      const auto parameter = [&](int input) {
        const Value all = op.input(input);
        require_shape(all, all.rank() == 2 ? in.input_bias.shape() : Dims{in.directions},
                      "a scale or a zero point");
        return pick(all, 0, d);
      };
      return {matrix, parameter(6 + 2 * index), parameter(7 + 2 * index)};
    };
    const Cell cell = {op, d, std::span(activations).subspan(d * layer.default_activations.size()),
                       weights(2), pick(in.recurrence_bias, 0, d)};
    Values states;
    for (const Value state : in.states) states.push_back(pick(state, 0, d));
    const Values results = run_pass(
        {.inputs = weights(1).project(in.x) + pick(in.input_bias, 0, d),
         .states = states,
         .live = in.live,
         .backward = d == 1 || in.starts_backward,
         .step = [&](Value x, const Values& given) { return layer.step(cell, x, given); }});
    for (std::size_t i = 0; i < results.size(); ++i) outputs[i].push_back(results[i]);
  }
  Values results;
  for (const Values& output : outputs) results.push_back(stack(output, -3));
  return results;
}

Values run_recurrence(const OpContext& op, Recurrence::Cell cell, const Operands& in) {
  const Recurrence recurrence{cell, in.starts_backward};
  const Dim& steps = in.x.dim(0);
  const Dim& hidden = in.states[0].dim(2);
  const Value all = widened(in.recurrence_bias);
  const Dim plain = hidden * (cell == Recurrence::Cell::gru ? 2 : 4);
  const Value bias =
      widened(in.input_bias) + pad_axis(slice(all, 1, 0, plain), 1, 0, all.dim(1) - plain, 0);
  const Value projected = widened(matmul(in.x, move_axis(merge_axes(op.input(1), 0, 2), 0, 1))) +
                          merge_axes(bias, 0, 2);
  const Value result = op.graph().add(
      recurrence,
      {reshape_axes(projected, 2, 3, all.shape()), move_axis(op.input(2), 1, 2),
       slice(all, 1, hidden * 2, hidden), move_axis(widened(stack(in.states, 0)), 1, 2), in.live},
      DType::float32, {steps + recurrence.states(), in.x.dim(1), in.directions, hidden});
  const auto rows = [&](const Dim& first, const Dim& count) {
    return move_axis(cast(slice(result, 0, first, count), in.x.dtype()), 1, 2);
  };
  Values results = {rows(0, steps)};
  for (int i = 0; i < recurrence.states(); ++i) results.push_back(squeeze(rows(steps + i, 1), 0));
  return results;
}

// One step needs no loop, and fuses with what is around it.
std::optional<Recurrence::Cell> usual_cell(const OpContext& op, const Layer& layer,
                                           const Operands& in) {
  const Names given =
      op.has_attribute("activations") ? op.attribute<Names>("activations") : Names();
  const Names& usual = layer.default_activations;
  bool is_usual = given.empty() || given.size() == usual.size() * in.directions;
  for (std::size_t i = 0; i < given.size(); ++i) is_usual &= given[i] == usual[i % usual.size()];
  if (!is_usual || layer.quantized || op.has_attribute("clip") || in.x.dtype() == DType::float64 ||
      in.x.dim(0) == 1 || (element_count(in.x.shape()) * in.states[0].dim(2)).hint() == 0) {
    return std::nullopt;
  }
  if (layer.gates == 3 && op.flag("linear_before_reset")) return Recurrence::Cell::gru;
  if (layer.gates == 4 && !op.has_input(7) && !op.flag("input_forget")) {
    return Recurrence::Cell::lstm;
  }
  return std::nullopt;
}

Values run_layer(const OpContext& op, const Layer& layer) {
  enum class Direction : std::uint8_t { forward, reverse, both };
  const auto way = op.choice<Direction>("direction", {{"forward", Direction::forward},
                                                      {"reverse", Direction::reverse},
                                                      {"bidirectional", Direction::both}});
  const int directions = way == Direction::both ? 2 : 1;
  const int batch_axis = op.flag("layout") ? 0 : 1;
  const Value x = move_axis(op.input(0, 3), batch_axis, 1);
  const Dim hidden = op.has_attribute("hidden_size") ? op.count("hidden_size")
                                                     : op.input(2, 3).dim(layer.quantized ? 1 : 2);
  const Dim width = hidden * layer.gates;
  const auto stored_shape = [&](const Dim& depth) {
    return layer.quantized ? Dims{directions, depth, width} : Dims{directions, width, depth};
  };
  require_shape(op.input(1), stored_shape(x.dim(2)), "W");
  require_shape(op.input(2), stored_shape(hidden), "R");
  const auto given_or_zeros = [&](int index, const Dims& shape, std::string_view name) {
    if (!op.has_input(index)) return filled(op.graph(), shape, x.dtype(), 0);
    const Value given =
        shape.size() == 3 ? move_axis(op.input(index, 3), batch_axis, 1) : op.input(index);
    require_shape(given, shape, name);
    if (given.dtype() != x.dtype()) {
      fail("{} is {}, but X is {}", name, name_of(given.dtype()), name_of(x.dtype()));
    }
    return broadcast_to(given, shape);
  };
  const Values biases = split(given_or_zeros(3, {directions, width * 2}, "B"), 1, {width, width});
  Values states;
  for (int s = 0; s < layer.states; ++s) {
    states.push_back(given_or_zeros(5 + s, {directions, x.dim(1), hidden}, "a state"));
  }
  std::optional<Value> lengths;
  if (op.has_input(4)) {
    lengths = along_axis_of(checked_below(op.input(4), x.dim(0) + 1), 1, states[0]);
  }
  const Value live = lengths ? less(along(iota(op.graph(), x.dim(0)), 0, 2),
                                    reshape(*lengths, {element_count(lengths->shape())}))
                             : scalar(op.graph(), DType::boolean, Scalar::of_integer(1));
  const Operands in = {x,
                       biases[0],
                       biases[1],
                       states,
                       broadcast_to(live, {x.dim(0), x.dim(1)}),
                       directions,
                       way == Direction::reverse};

  const std::optional<Recurrence::Cell> cell = usual_cell(op, layer, in);
  Values results = cell ? run_recurrence(op, *cell, in) : run_loops(op, layer, in);
  for (std::size_t i = 0; i < results.size(); ++i) {
    // As in onnxruntime, an empty sequence ends in zeros, and not in its first states.
    if (lengths && i > 0) results[i] = select(equal(*lengths, 0), 0, results[i]);
    if (batch_axis == 0) results[i] = move_axis(results[i], -2, 0);
  }
  return results;
}

Values rnn(OpContext& op) { return run_layer(op, {1, 1, {"Tanh"}, rnn_step}); }

Values gru(OpContext& op) { return run_layer(op, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }

Layer lstm_layer(bool quantized) {
  return {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, quantized};
}

Values lstm(OpContext& op) { return run_layer(op, lstm_layer(false)); }

}  // namespace

Values dynamic_quantize_lstm(OpContext& op) { return run_layer(op, lstm_layer(true)); }

OpFamily recurrent_ops() {
  return {"Recurrent layers",
          {
              {"GRU", 7, gru},
              {"LSTM", 7, lstm},
              {"RNN", 7, rnn},
          }};
}

}  // namespace roost::onnx
