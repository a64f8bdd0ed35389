#include "runtime/profile/step_cost.h"

#include <algorithm>
#include <map>

#include "graph/polynomial.h"

namespace roost {
namespace {

// Every Dim in this file is a constant, so its hint is its value.
std::int64_t count_of(std::span<const Dim> shape) { return element_count(shape).hint(); }

// Zero if the step multiplies no matrices.
std::int64_t multiply_adds(const Step& step) {
  const std::int64_t results = count_of(step.shape);
  if (std::holds_alternative<MatMul>(step.op)) return results * step.inputs[0].shape.back().hint();
  if (std::holds_alternative<Conv>(step.op)) {
    return results * count_of(std::span(step.inputs[1].shape).subspan(1));
  }
  if (std::holds_alternative<Attention>(step.op)) {
    const AttentionOperands in(step);
    const std::int64_t width = in.value.shape[3].hint();
    const Dim& keys = in.pages != nullptr ? in.pages->shape[1] : in.key.shape[2];
    return results / width * keys.hint() * (in.key.shape[3].hint() + width);
  }
  return 0;
}

// Those of the step's own op, without what is fused around it.
std::int64_t own_operations(const Step& step) {
  constexpr std::int64_t kSoftmaxOperations = 5;  // max, sub, exp, add, div
  constexpr std::int64_t kNormOperations = 3;     // mul, add, mul; centering takes two more
  if (const std::int64_t count = multiply_adds(step); count > 0) return 2 * count;
  const std::int64_t results = count_of(step.shape);
  if (std::holds_alternative<Recurrence>(step.op)) {
    return 2 * count_of(step.inputs[Recurrence::kInputs].shape) * step.shape[3].hint();
  }
  if (const auto* pool = std::get_if<Pool>(&step.op)) {
    std::int64_t taps = 1;
    for (const WindowAxis& axis : pool->window) taps *= axis.size;
    return results * taps;
  }
  if (const auto* norm = std::get_if<Norm>(&step.op)) {
    return results * (kNormOperations + (norm->centered ? 2 : 0));
  }
  if (std::holds_alternative<GroupNorm>(step.op)) return results * (kNormOperations + 2);
  if (std::holds_alternative<Softmax>(step.op)) return results * kSoftmaxOperations;
  const bool only_moves = step.inputs.empty() || std::holds_alternative<Concat>(step.op) ||
                          std::holds_alternative<Append>(step.op);
  return only_moves ? 0 : count_of(step.inputs[0].shape);
}

// A broadcast reads an element once, and a gather reads no more than it gives.
std::int64_t elements_read(const Layout& layout, const Expression& expression) {
  std::int64_t count = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis].hint() != 0) count *= layout.shape[axis].hint();
  }
  return std::min(count, count_of(expression.shape));
}

class Tally {
 public:
  void add(const Step& step) {
    for (const Step& append : step.appends) add(append);
    if (step.input_norm) add(step.input_norm->source);
    for (const Expression& input : step.inputs) add(input);
    operations_ += own_operations(step);
    const bool in_place =
        std::holds_alternative<Append>(step.op) || std::holds_alternative<Scatter>(step.op);
    if (!in_place) add(step.result);
    if (step.extremes && !step.extremes->stores_result) return;
    const Expression& stored = in_place ? step.inputs[0] : step.result;
    bytes_written_ += count_of(stored.shape) * static_cast<std::int64_t>(size_of(stored.dtype()));
  }

  std::int64_t operations() const { return operations_; }

  std::int64_t bytes(const Schedule& schedule, std::span<const std::int64_t> symbols) const {
    std::int64_t total = bytes_written_;
    for (const auto& [index, elements] : elements_read_) {
      const Slot& slot = schedule.slots[index];
      total += std::min(elements * static_cast<std::int64_t>(size_of(slot.dtype)),
                        slot.bytes().evaluate(symbols));
    }
    return total;
  }

 private:
  void add(const Expression& expression) {
    for (const Instruction& instruction : expression.code) {
      const Access& access = instruction.access;
      if (access.slot >= 0) elements_read_[access.slot] += elements_read(access.layout, expression);
      if (instruction.opcode == Opcode::apply && instruction.function != Function::copy) {
        operations_ += count_of(expression.shape);
      }
    }
  }

  /// For each slot.
  std::map<int, std::int64_t> elements_read_;
  std::int64_t bytes_written_ = 0;
  std::int64_t operations_ = 0;
};

}  // namespace

StepCost cost_of(int step, const Schedule& schedule, std::span<const std::int64_t> symbols) {
  const Step sized = schedule.steps[step].substitute(Dims(symbols.begin(), symbols.end()));
  const std::int64_t trips = schedule.trips_of(step).evaluate(symbols);
  Tally tally;
  tally.add(sized);
  return {checked_multiply(tally.bytes(schedule, symbols), trips),
          checked_multiply(tally.operations(), trips),
          multiply_adds(sized) > 0 ? std::optional(sized.dtype) : std::nullopt};
}

}  // namespace roost
