#include "graph/schedule.h"

#include <algorithm>

#include "tensor/fail.h"

namespace roost {
namespace {

template <class AnyStep, class Visit>
void for_each_expression(AnyStep& step, const Visit& visit) {
  for (auto& append : step.appends) for_each_expression(append, visit);
  if (step.input_norm) visit(step.input_norm->source);
  for (auto& input : step.inputs) visit(input);
  visit(step.result);
}

void substitute_window(Window& window, std::span<const Dim> symbols) {
  for (WindowAxis& axis : window) {
    axis.pad = axis.pad.substitute(symbols);
    axis.output = axis.output.substitute(symbols);
  }
}

void list_work(const Expression& expression, std::vector<std::string_view>& parts) {
  for (const Instruction& instruction : expression.code) {
    if (instruction.opcode == Opcode::apply) parts.push_back(name_of(instruction.function));
    if (instruction.opcode == Opcode::gather) parts.emplace_back("gather");
  }
}

}  // namespace

const Access* Expression::as_load() const {
  return code.size() == 1 && code[0].opcode == Opcode::load ? &code[0].access : nullptr;
}

std::vector<Access*> Step::accesses() {
  std::vector<Access*> all;
  for_each_expression(*this, [&](Expression& expression) {
    for (Instruction& instruction : expression.code) all.push_back(&instruction.access);
  });
  return all;
}

std::vector<int> Step::slots_read() const {
  std::vector<int> slots;
  for_each_expression(*this, [&](const Expression& expression) {
    for (const Instruction& instruction : expression.code) {
      const int slot = instruction.access.slot;
      if (slot >= 0 && std::find(slots.begin(), slots.end(), slot) == slots.end()) {
        slots.push_back(slot);
      }
    }
  });
  if (extremes && std::ranges::count(slots, extremes->slot) == 0) slots.push_back(extremes->slot);
  return slots;
}

const Step* Step::append_to(const Expression& input) const {
  const auto found = std::find_if(appends.begin(), appends.end(), [&](const Step& append) {
    return input.as_load() != nullptr && append.output == input.as_load()->slot;
  });
  return found == appends.end() ? nullptr : &*found;
}

Step Step::substitute(std::span<const Dim> symbols) const {
  Step step = *this;
  step.shape = roost::substitute(shape, symbols);
  if (auto* conv = std::get_if<Conv>(&step.op)) substitute_window(conv->window, symbols);
  if (auto* pool = std::get_if<Pool>(&step.op)) substitute_window(pool->window, symbols);
  if (auto* append = std::get_if<Append>(&step.op)) {
    append->position = append->position.substitute(symbols);
  }
  if (placement) step.placement = placement->substitute(symbols);
  step.appends.clear();
  for_each_expression(step, [&](Expression& expression) {
    expression.shape = roost::substitute(expression.shape, symbols);
    for (Instruction& instruction : expression.code) {
      instruction.access.layout = instruction.access.layout.substitute(symbols);
      instruction.dim = instruction.dim.substitute(symbols);
    }
  });
  for (const Step& append : appends) step.appends.push_back(append.substitute(symbols));
  return step;
}

std::int64_t Schedule::weight_bytes() const {
  std::int64_t bytes = 0;
  for (const Slot& slot : slots) {
    if (slot.kind == Slot::Kind::constant) bytes += slot.bytes().hint();
  }
  return bytes;
}

const StepLoop* Schedule::loop_of(int step) const {
  const auto loop = std::ranges::upper_bound(loops, step, {}, &StepLoop::end_step);
  return loop != loops.end() && loop->first_step <= step ? &*loop : nullptr;
}

Dim Schedule::trips_of(int step) const {
  const StepLoop* const loop = loop_of(step);
  return loop != nullptr ? loop->trips : 1;
}

void Schedule::remove_steps(const std::vector<bool>& idle) {
  std::vector<Step> kept;
  std::vector<int> positions;
  for (std::size_t index = 0; index < idle.size(); ++index) {
    positions.push_back(static_cast<int>(kept.size()));
    if (!idle[index]) kept.push_back(std::move(steps[index]));
  }
  positions.push_back(static_cast<int>(kept.size()));
  for (StepLoop& loop : loops) {
    loop.first_step = positions[loop.first_step];
    loop.end_step = positions[loop.end_step];
  }
  steps = std::move(kept);
}

std::vector<Access> places_of_parts(const Step& step) {
  const auto* append = std::get_if<Append>(&step.op);
  const int axis = append != nullptr ? append->axis : std::get<Concat>(step.op).axis;
  const Layout whole = step.placement.value_or(Layout::dense(step.shape));
  Dim start = append != nullptr ? append->position : 0;
  std::vector<Access> places;
  for (const Expression& part : step.inputs) {
    const Dim offset = whole.offset + start * whole.strides[axis];
    places.push_back({step.output, Layout{part.shape, whole.strides, offset}.normalized()});
    start = start + part.shape[axis];
  }
  return places;
}

std::string to_string(const Step& step) {
  constexpr std::size_t kMostParts = 8;
  std::vector<std::string_view> parts;
  parts.reserve(kMostParts);
  for (const Step& append : step.appends) parts.push_back(name_of(append.op));
  if (step.input_norm) parts.emplace_back("Norm");
  for (const Expression& input : step.inputs) list_work(input, parts);
  if (!std::holds_alternative<Map>(step.op)) parts.push_back(name_of(step.op));
  list_work(step.result, parts);
  std::string text(parts.empty() ? "copy" : parts.front());
  for (std::size_t i = 1; i < parts.size(); ++i) {
    // An op's name is capitalised, and is never among those left out.
    if (i < kMostParts || parts[i] == name_of(step.op)) {
      text += fmt::format(" + {}", parts[i]);
    } else if (i == kMostParts) {
      text += " + ...";
    }
  }
  if (step.extremes && !step.extremes->stores_result) {
    return parts.empty() ? "Extremes -> float32 [2]" : text + " + Extremes -> float32 [2]";
  }
  if (step.extremes) text += " + Extremes";
  return fmt::format("{} -> {} {}", text, name_of(step.result.dtype()),
                     to_string(step.result.shape));
}

}  // namespace roost
