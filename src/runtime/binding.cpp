#include "runtime/binding.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "passes/memory_plan.h"
#include "runtime/growing.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

Tensor prefix_of(BufferPtr buffer, DType dtype, Shape shape, Shape room, StatusPtr status) {
  std::int64_t stride = 1;
  for (auto size = room.rbegin(); size != room.rend(); ++size)
    stride *= std::exchange(*size, stride);
  auto state = std::make_shared<TensorState>();
  state->buffer = std::move(buffer);
  state->dtype = dtype;
  state->shape = std::move(shape);
  state->strides = std::move(room);
  state->own_status = std::move(status);
  return Tensor(std::move(state));
}

}  // namespace

Binding::Binding(const Schedule& schedule, Executable& executable, const Shape& symbols)
    : schedule_(schedule),
      executable_(executable),
      symbols_(symbols),
      instance_(executable.bind(symbols)),
      addresses_(schedule.slots.size()),
      can_fault_(std::any_of(schedule.steps.begin(), schedule.steps.end(),
                             [](const Step& step) { return step.can_fault(); })) {
  std::vector<const Schedule::Growing*> growth(schedule.slots.size());
  for (const Schedule::Growing& growing : schedule.growing) growth[growing.slot] = &growing;
  std::vector<std::size_t> buffer_of(schedule.slots.size());
  for (int index = 0; index < std::ssize(schedule.slots); ++index) {
    const Slot& slot = schedule.slots[index];
    if (slot.kind == Slot::Kind::output || growth[index] != nullptr) {
      buffer_of[index] = written_.size();
      written_.push_back({index, slot.bytes(), growth[index]});
    } else if (slot.kind == Slot::Kind::input) {
      inputs_.push_back({index, slot.input});
    }
  }
  for (const Schedule::Output& output : schedule.outputs) {
    output_buffers_.push_back(buffer_of[output.slot]);
  }
  place_temporaries();
}

// With room for drifting symbols to reach the next power of two, so that addresses stay fixed.
void Binding::place_temporaries() {
  Shape roomy = symbols_;
  for (const int symbol : schedule_.drifting) {
    roomy[symbol] = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(roomy[symbol]));
  }
  for (const Shape* planned : {&roomy, &symbols_}) {
    allowances_.clear();
    for (const Slot& slot : schedule_.slots) {
      if (slot.kind != Slot::Kind::temporary || schedule_.drifting.empty()) continue;
      const Dim bytes = slot.bytes();
      if (!bytes.is_constant() &&
          std::none_of(allowances_.begin(), allowances_.end(),
                       [&](const Allowance& other) { return other.bytes == bytes; })) {
        allowances_.push_back({bytes, bytes.evaluate(*planned)});
      }
    }
    if (!has_room(symbols_)) continue;  // A size that shrinks as a symbol grows.
    const MemoryPlan memory = plan_memory(schedule_, *planned);
    arena_bytes_ = memory.arena_bytes;
    for (int slot = 0; slot < std::ssize(schedule_.slots); ++slot) {
      if (schedule_.slots[slot].kind == Slot::Kind::temporary) {
        temporaries_.push_back({slot, memory.offsets[slot]});
      }
    }
    return;
  }
}

bool Binding::has_room(const Shape& symbols) const {
  return std::all_of(allowances_.begin(), allowances_.end(), [&](const Allowance& allowance) {
    return allowance.bytes.evaluate(symbols) <= allowance.most;
  });
}

bool Binding::drift(const Shape& symbols) {
  if (schedule_.drifting.empty()) return false;
  Shape steady = symbols;
  for (const int symbol : schedule_.drifting) steady[symbol] = symbols_[symbol];
  if (steady != symbols_ || !has_room(symbols)) return false;
  if (!instance_->drift(symbols)) instance_ = executable_.bind(symbols);
  symbols_ = symbols;
  return true;
}

std::vector<Tensor> Binding::run(std::span<const Tensor> feed, const Site& site, Action action,
                                 std::vector<double>* step_seconds) {
  Queue& queue = site.queue;
  std::vector<BufferPtr> reads;
  std::vector<StatusPtr> inherited;
  const auto inherit = [&](const Tensor& tensor) {
    StatusPtr status = tensor.state().status();
    if (status && std::find(inherited.begin(), inherited.end(), status) == inherited.end()) {
      inherited.push_back(std::move(status));
    }
  };
  reads.reserve(inputs_.size());
  for (const auto& [slot, position] : inputs_) {
    const Tensor input = kernel_ready(feed[position], site.device, queue);
    reads.emplace_back(input.state().buffer)->before_read(queue);
    addresses_[slot] = input.state().data();
    inherit(input);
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
  writes.reserve(written_.size());
  for (const auto& [slot, bytes, growing] : written_) {
    if (growing == nullptr) {
      writes.push_back(site.device.allocate(bytes.evaluate(symbols_), queue));
    } else {
      const Tensor& past = feed[schedule_.slots[slot].input];
      const Extension extension{evaluate(schedule_.slots[slot].shape, symbols_), growing->axis,
                                growing->new_length.evaluate(symbols_),
                                action == &Instance::launch};
      writes.push_back(buffer_to_extend(past, extension, site.device, queue));
      inherit(past);
    }
    addresses_[slot] = writes.back()->data();
  }
  const StatusPtr status =
      can_fault_ || !inherited.empty() ? Status::create(site.device, inherited) : nullptr;

  // Also after a failed launch, when some kernels may be running on these buffers.
  const auto mark_uses = [&] {
    const EventPtr done = queue.record();
    if (status) status->ends_at(done);
    for (const BufferPtr& buffer : reads) buffer->after_read(queue, done);
    for (std::size_t i = 0; i < writes.size(); ++i) {
      writes[i]->after_write(queue, done, written_[i].growing == nullptr ? status : nullptr);
    }
    if (arena_bytes_ > 0) arena->after_write(queue, done);
  };
  try {
    const Launch launch{queue, addresses_, can_fault_ ? status->word() : nullptr};
    (*instance_.*action)(launch);
    if (step_seconds != nullptr) *step_seconds = instance_->time_steps(launch);
  } catch (...) {
    mark_uses();
    throw;
  }
  mark_uses();
  return results(writes, status);
}

std::vector<Tensor> Binding::results(const std::vector<BufferPtr>& writes,
                                     const StatusPtr& status) const {
  std::vector<Tensor> tensors;
  tensors.reserve(output_buffers_.size());
  for (std::size_t i = 0; i < output_buffers_.size(); ++i) {
    const std::size_t buffer = output_buffers_[i];
    const Slot& slot = schedule_.slots[written_[buffer].slot];
    Shape shape = evaluate(schedule_.outputs[i].shape, symbols_);
    tensors.push_back(written_[buffer].growing == nullptr
                          ? dense_tensor(writes[buffer], slot.dtype, std::move(shape))
                          : prefix_of(writes[buffer], slot.dtype, std::move(shape),
                                      evaluate(slot.shape, symbols_), status));
  }
  return tensors;
}

}  // namespace roost
