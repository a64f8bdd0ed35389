#include "runtime/binding.h"

#include <algorithm>

#include "passes/memory_plan.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost {

Binding::Binding(const Schedule& schedule, Executable& executable, const Shape& symbols)
    : instance_(executable.bind(symbols)),
      addresses_(schedule.slots.size()),
      can_fault_(std::any_of(schedule.steps.begin(), schedule.steps.end(),
                             [](const Step& step) { return step.can_fault(); })) {
  const MemoryPlan memory = plan_memory(schedule, symbols);
  arena_bytes_ = memory.arena_bytes;
  std::vector<std::size_t> buffer_of(schedule.slots.size());
  for (int index = 0; index < std::ssize(schedule.slots); ++index) {
    const Slot& slot = schedule.slots[index];
    if (slot.kind == Slot::Kind::input) {
      inputs_.push_back({index, slot.input});
    } else if (slot.kind == Slot::Kind::temporary) {
      temporaries_.push_back({index, memory.offsets[index]});
    } else if (slot.kind == Slot::Kind::output) {
      buffer_of[index] = outputs_.size();
      outputs_.push_back({index, slot.bytes().evaluate(symbols)});
    }
  }
  for (const Schedule::Output& output : schedule.outputs) {
    results_.push_back({buffer_of[output.slot], schedule.slots[output.slot].dtype,
                        evaluate(output.shape, symbols)});
  }
}

std::vector<Tensor> Binding::run(std::span<const Tensor> feed, const Site& site, Action action) {
  Queue& queue = site.queue;
  std::vector<BufferPtr> reads;
  std::vector<StatusPtr> inherited;
  reads.reserve(inputs_.size());
  for (const auto& [slot, position] : inputs_) {
    const Tensor input = kernel_ready(feed[position], site.device, queue);
    Buffer& buffer = *reads.emplace_back(input.state().buffer);
    buffer.before_read(queue);
    addresses_[slot] = input.state().data();
    if (StatusPtr status = buffer.status()) inherited.push_back(std::move(status));
  }

  BufferPtr& arena = site.arena;
  if (arena_bytes_ > 0) {
    if (arena && arena->size() >= arena_bytes_) {
      arena->before_write(queue);
    } else {
      arena.reset();
      arena = site.device.allocate(arena_bytes_, queue);
    }
    for (const auto& [slot, offset] : temporaries_) addresses_[slot] = arena->data() + offset;
  }

  std::vector<BufferPtr> writes;
  writes.reserve(outputs_.size());
  for (const auto& [slot, bytes] : outputs_) {
    addresses_[slot] = writes.emplace_back(site.device.allocate(bytes, queue))->data();
  }
  const StatusPtr status =
      can_fault_ || !inherited.empty() ? Status::create(site.device, inherited) : nullptr;

  // Also after a failed launch, when some kernels may be running on these buffers.
  const auto mark_uses = [&] {
    const EventPtr done = queue.record();
    if (status) status->ends_at(done);
    for (const BufferPtr& buffer : reads) buffer->after_read(queue, done);
    for (const BufferPtr& buffer : writes) buffer->after_write(queue, done, status);
    if (arena_bytes_ > 0) arena->after_write(queue, done);
  };
  try {
    (*instance_.*action)({queue, addresses_, can_fault_ ? status->word() : nullptr});
  } catch (...) {
    mark_uses();
    throw;
  }
  mark_uses();

  std::vector<Tensor> results;
  results.reserve(results_.size());
  for (const Result& result : results_) {
    results.push_back(dense_tensor(writes[result.buffer], result.dtype, result.shape));
  }
  return results;
}

}  // namespace roost
