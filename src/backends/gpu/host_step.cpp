#include "backends/gpu/host_step.h"

namespace roost::gpu {

HostStep::HostStep(const Schedule& schedule, int step, const Backend& host, Guards& guards,
                   std::string missing)
    : missing_(std::move(missing)) {
  const Step& own = schedule.steps[step];
  for (const int slot : own.slots_read()) {
    if (schedule.slots[slot].kind == Slot::Kind::constant) continue;
    operands_.push_back({slot, schedule.slots[slot].bytes()});
  }
  operands_.push_back(
      {own.output, schedule.slots[own.output].bytes(), std::holds_alternative<Scatter>(own.op)});
  executable_ = host.compile({.slots = schedule.slots, .steps = {own}}, guards);
}

void HostStep::run(const Launch& launch, std::span<const std::int64_t> symbols,
                   DeviceState& device) const {
  launch.queue.record()->wait();
  std::vector<std::byte*> slots(launch.slots.begin(), launch.slots.end());
  std::vector<HostBytes> staged;
  for (const auto& [slot, bytes, is_read] : operands_) {
    if (device.is_unified()) break;
    const std::size_t size = bytes.evaluate(symbols);
    slots[slot] = staged.emplace_back(allocate_host_bytes(size)).get();
    if (is_read) launch.queue.download(slots[slot], launch.slots[slot], size);
  }
  executable_->bind(symbols)->launch({host_device().state().queue(), slots, launch.status});
  if (device.is_unified()) return;
  const Operand& output = operands_.back();
  launch.queue.upload(launch.slots[output.slot], slots[output.slot],
                      output.bytes.evaluate(symbols));
}

}  // namespace roost::gpu
