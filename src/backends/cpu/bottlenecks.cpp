#include "backends/cpu/bottlenecks.h"

#include <algorithm>
#include <optional>
#include <span>

#include "backends/cpu/kernels/panels.h"

namespace roost::cpu {
namespace {

/// For each slot, the steps that write it and the instructions that read it.
std::vector<int> count_uses(const Schedule& schedule) {
  std::vector<int> uses(schedule.slots.size());
  const auto count_reads = [&](const Expression& expression) {
    for (const Instruction& instruction : expression.code) {
      if (instruction.access.slot >= 0) ++uses[instruction.access.slot];
    }
  };
  for (const Step& step : schedule.steps) {
    std::for_each(step.inputs.begin(), step.inputs.end(), count_reads);
    count_reads(step.result);
    ++uses[step.output];
  }
  for (const StepLoop& loop : schedule.loops) {
    for (const StepLoop::Moving& moving : loop.moving) {
      ++uses[moving.base];
      if (moving.initial >= 0) ++uses[moving.initial];
    }
  }
  return uses;
}

/// The steps from this one on, until a loop starts or ends.
std::span<const Step> straight_from(int first, const Schedule& schedule) {
  const auto loop = std::ranges::upper_bound(schedule.loops, first, {}, &StepLoop::end_step);
  const std::span steps(schedule.steps);
  if (loop == schedule.loops.end()) return steps.subspan(first);
  return steps.first(first < loop->first_step ? loop->first_step : loop->end_step).subspan(first);
}

bool is_ungrouped_conv(const Step& step) {
  const auto* conv = std::get_if<Conv>(&step.op);
  return conv != nullptr && conv->groups == 1;
}

bool is_pointwise_conv(const Step& step) {
  return is_ungrouped_conv(step) &&
         is_pointwise(std::get<Conv>(step.op).window, step.inputs[0].shape);
}

/// Whether the instruction reads the step's output just as it was written.
bool loads_output(const Instruction& instruction, const Step& writer) {
  const auto& [slot, layout] = instruction.access;
  return instruction.opcode == Opcode::load && instruction.dtype == DType::float32 &&
         slot == writer.output && layout.shape == writer.shape && layout.is_dense() &&
         layout.offset == 0;
}

class Finder {
 public:
  explicit Finder(const Schedule& schedule) : schedule_(schedule), uses_(count_uses(schedule)) {}

  std::optional<Bottleneck> at(std::size_t index) const {
    const std::span steps = straight_from(static_cast<int>(index), schedule_);
    if (steps.size() < 2 || !is_ungrouped_conv(steps[0]) ||
        !std::holds_alternative<Conv>(steps[1].op) || !is_depthwise(steps[1]) ||
        !feeds(steps[0], steps[1])) {
      return std::nullopt;
    }
    const bool narrows = steps.size() > 2 && is_pointwise_conv(steps[2]) &&
                         feeds(steps[1], steps[2]) && other_readers(steps[1]) == 0;
    const auto is_shortcut = [&](const Instruction& each) { return loads_output(each, steps[0]); };
    const auto shortcuts = narrows ? std::count_if(steps[2].result.code.begin(),
                                                   steps[2].result.code.end(), is_shortcut)
                                   : 0;
    if (other_readers(steps[0]) != shortcuts || (shortcuts > 0 && steps[0].shape != steps[2].shape))
      return std::nullopt;
    return Bottleneck{.first_step = index, .narrows = narrows, .has_shortcut = shortcuts > 0};
  }

 private:
  bool feeds(const Step& writer, const Step& reader) const {
    const Expression& image = reader.inputs[0];
    return schedule_.slots[writer.output].kind == Slot::Kind::temporary && !writer.placement &&
           image.as_load() != nullptr && loads_output(image.code.back(), writer);
  }

  /// Besides the step that it feeds.
  int other_readers(const Step& writer) const { return uses_[writer.output] - 2; }

  const Schedule& schedule_;
  std::vector<int> uses_;
};

}  // namespace

bool is_pointwise(const Window& window, const Dims& image) {
  for (std::size_t axis = 0; axis < window.size(); ++axis) {
    if (window[axis].size != 1 || window[axis].stride != 1 || window[axis].pad != 0 ||
        window[axis].output != image[axis + 1]) {
      return false;
    }
  }
  return true;
}

std::vector<Bottleneck> find_bottlenecks(const Schedule& schedule) {
  const Finder finder(schedule);
  std::vector<Bottleneck> found;
  for (std::size_t index = 0; index < schedule.steps.size();) {
    const std::optional<Bottleneck> bottleneck = finder.at(index);
    if (bottleneck) found.push_back(*bottleneck);
    index += bottleneck ? bottleneck->step_count() : 1;
  }
  return found;
}

}  // namespace roost::cpu
