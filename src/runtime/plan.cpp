#include "runtime/plan.h"

#include <algorithm>
#include <utility>

#include "graph/build.h"
#include "runtime/folding_budget.h"
#include "runtime/retracing.h"
#include "tensor/fail.h"

namespace roost {

Plan::Plan(const Source& source, const Backend& backend, std::span<const Tensor> feed) {
  for (std::size_t i = 0; i < feed.size(); ++i) expect(feed[i], source.inputs[i]);
  FoldingBudget budget;
  const auto run = [&](const HostComputation& computation) {
    budget.spend(computation.schedule(), guards_.symbol_hints());
    return computation.run(feed, guards_.symbol_hints());
  };
  const auto evaluator = [&](const Values& values) {
    return run({values, guards_, /*threads=*/0});
  };
  const auto deriver = [&](const Values& values) { return derived_.derive(values, guards_, run); };

  std::unique_ptr<Graph> graph;
  Values outputs;
  trace_until_merged(guards_, [&] {
    budget = {};
    // It holds the weights that it read, which spares the new trace from reading them again.
    const auto earlier = std::exchange(graph, std::make_unique<Graph>(guards_, evaluator, deriver));
    outputs = trace(*graph, source.tracer);
    if (source.pipeline.optimize) fix_single_steps(outputs);
  });
  derived_.finish(guards_);
  for (const int input : graph->fixed_inputs()) {
    const std::span<const std::byte> bytes = feed[input].bytes();
    inputs_[input].elements.emplace(bytes.begin(), bytes.end());
  }
  std::optional<Value> as_assumed;
  for (const auto& [condition, holds] : graph->conditions()) {
    const Value same = holds ? condition : ~condition;
    as_assumed = as_assumed ? *as_assumed & same : same;
  }
  if (as_assumed) conditions_.emplace(Values{*as_assumed}, guards_);
  Growth growth = source.pipeline.optimize ? append_in_place(outputs) : Growth{outputs};
  if (!growth.overwrites.empty())
    overwrites_ = std::make_unique<Overwrites>(growth, backend, guards_);
  capacities_ = std::move(growth.capacities);
  Schedule schedule = run_passes(std::move(growth.outputs), backend, source.pipeline);
  schedule.decode_symbols = std::move(growth.decode_symbols);
  graph.reset();
  compiled_ = std::make_unique<CompiledSchedule>(std::move(schedule), backend, guards_);
  for (Slot& slot : compiled_->schedule.slots) slot.constant.reset();
}

void Plan::expect(const Tensor& tensor, const ProgramInput& input) {
  if (tensor.dtype() == DType::string) fail("input \"{}\": no op computes on strings", input.name);
  Dims shape = to_dims(tensor.shape());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axis < input.dynamic.size() && !input.dynamic[axis]) continue;
    shape[axis] = Dim::symbol(static_cast<int>(guards_.symbol_hints().size()), shape[axis].hint());
    guards_.add_symbol(shape[axis].hint());
  }
  inputs_.push_back({tensor.dtype(), std::move(shape)});
}

Values Plan::trace(Graph& graph, const Tracer& tracer) {
  Values inputs;
  for (int index = 0; index < std::ssize(inputs_); ++index) {
    Dims shape;
    for (const Dim& dim : inputs_[index].shape) shape.push_back(guards_.resolve(dim));
    inputs.push_back(graph.add(Input{index}, {}, inputs_[index].dtype, std::move(shape)));
  }
  return tracer(graph, inputs);
}

std::optional<Shape> Plan::match(std::span<const Tensor> feed) const {
  Shape symbols;
  symbols.reserve(guards_.symbol_hints().size());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Dims& expected = inputs_[i].shape;
    const Shape& shape = feed[i].shape();
    if (feed[i].dtype() != inputs_[i].dtype || shape.size() != expected.size()) return std::nullopt;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (!expected[axis].is_constant()) {
        symbols.push_back(shape[axis]);
      } else if (expected[axis].hint() != shape[axis]) {
        return std::nullopt;
      }
    }
  }
  if (!derived_.append(feed, guards_, symbols)) return std::nullopt;
  const std::size_t checked = symbols.size();
  for (const Capacity& capacity : capacities_) {
    symbols.push_back(capacity.at(capacity.length.evaluate(symbols)));
  }
  if (!guards_.hold(symbols, checked) || !data_matches(feed, symbols)) return std::nullopt;
  return symbols;
}

bool Plan::data_matches(std::span<const Tensor> feed, const Shape& symbols) const {
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const auto& expected = inputs_[i].elements;
    if (!expected) continue;
    const std::span<const std::byte> bytes = feed[i].bytes();
    if (!std::equal(bytes.begin(), bytes.end(), expected->begin(), expected->end())) return false;
  }
  return !conditions_ || conditions_->run(feed, symbols).front().bytes().front() != std::byte{0};
}

std::vector<std::byte> Plan::fed_numbers(std::span<const Tensor> feed) const {
  std::vector<std::byte> numbers;
  for (const auto& [input, varies] : derived_.inputs()) {
    const std::span<const std::byte> bytes = feed[input].bytes();
    numbers.insert(numbers.end(), bytes.begin(), bytes.end());
  }
  return numbers;
}

bool Plan::has_numbers(std::span<const Tensor> feed, std::span<const std::byte> numbers) const {
  for (const auto& [input, varies] : derived_.inputs()) {
    const std::span<const std::byte> bytes = feed[input].bytes();
    if (!std::ranges::equal(bytes, numbers.first(bytes.size()))) return false;
    numbers = numbers.subspan(bytes.size());
  }
  return true;
}

bool Plan::decides(int input) const {
  return inputs_[input].elements || derived_.inputs().contains(input);
}

bool Plan::is_fixed(int input) const {
  return inputs_[input].elements || (decides(input) && !derived_.inputs().at(input));
}

std::vector<std::string> Plan::describe_guards() const {
  std::vector<std::string> lines = derived_.describe();
  for (std::string& line : guards_.describe()) lines.push_back(std::move(line));
  return lines;
}

}  // namespace roost
