#include "runtime/explain.h"

#include "passes/memory_plan.h"
#include "passes/placement.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost {
namespace {

std::string origins_of(const Step& step) {
  constexpr std::size_t kMostNames = 3;
  std::string text;
  for (std::size_t i = 0; i < std::min(step.origins.size(), kMostNames); ++i) {
    text += (i == 0 ? "  <- " : ", ") + step.origins[i];
  }
  if (step.origins.size() > kMostNames) {
    text += fmt::format(" and {} more", step.origins.size() - kMostNames);
  }
  return text;
}

std::string describe_transfers(const Plan& plan, const Device& device,
                               const std::vector<ProgramInput>& inputs,
                               std::span<const Tensor> feed, const Shape& symbols) {
  std::string text;
  for (const Transfer& transfer : transfers_of(plan.schedule())) {
    const std::int64_t bytes = transfer.bytes.evaluate(symbols);
    if (transfer.input < 0) {
      if (device.state().is_host()) continue;
      text += fmt::format("  ToDevice weights: {} bytes, once\n", bytes);
    } else if (const Device source = feed[transfer.input].device(); source != device) {
      text += fmt::format("  {} \"{}\": {} bytes, because it was fed from {}\n",
                          device.state().is_host() ? "ToHost" : "ToDevice",
                          inputs[transfer.input].name, bytes, source.name());
    }
  }
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (!plan.is_fixed(input) || feed[input].device().state().is_host()) continue;
    text += fmt::format("  ToHost \"{}\": {} bytes, because it decides a shape or a branch\n",
                        inputs[input].name, feed[input].bytes().size());
  }
  return text.empty() ? "  none\n" : text;
}

}  // namespace

std::string explain(const Plan& plan, const Device& device, const std::vector<ProgramInput>& inputs,
                    std::span<const Tensor> feed) {
  const Shape symbols = plan.match(feed).value();
  const Schedule& schedule = plan.schedule();
  std::string text = fmt::format("Device: {}\n\nInputs:\n", device.name());
  for (int input = 0; input < std::ssize(inputs); ++input) {
    const Dims& shape = plan.input_shape(input);
    const std::string sizes = to_string(feed[input].shape());
    text += fmt::format("  {}: {} {}{}{}\n", inputs[input].name, name_of(feed[input].dtype()),
                        sizes, to_string(shape) == sizes ? "" : " as " + to_string(shape),
                        plan.is_fixed(input) ? "; other values get another plan" : "");
  }
  if (!schedule.growing.empty()) {
    text +=
        fmt::format("  {} of them grow in place when they are fed back\n", schedule.growing.size());
  }
  text += "\nGuards (a feed that fails one gets another plan):\n";
  const std::vector<std::string> guards = plan.guards().describe();
  for (const std::string& guard : guards) text += fmt::format("  {}\n", guard);
  if (guards.empty()) text += "  none\n";

  text += "\nTransfers (outputs stay where they are until they are read):\n";
  text += describe_transfers(plan, device, inputs, feed, symbols);

  text += fmt::format("\nSteps: {}, all on {}\n", schedule.steps.size(), device.name());
  const Dims sizes = to_dims(symbols);
  for (int index = 0; index < std::ssize(schedule.steps); ++index) {
    const Step& step = schedule.steps[index];
    text += fmt::format("  {:3}  {}  ({}){}\n", index, to_string(step.substitute(sizes)),
                        plan.executable().describe(index, symbols), origins_of(step));
  }
  const MemoryPlan memory = plan_memory(schedule, symbols);
  return text + fmt::format("\nArena: {} bytes, for a peak of {} live bytes\n", memory.arena_bytes,
                            memory.peak_bytes);
}

}  // namespace roost
