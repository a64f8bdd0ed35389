#include "runtime/binding.h"

#include <algorithm>
#include <bit>

#include "graph/bound_loop.h"
#include "runtime/growing.h"
#include "runtime/small_uploads.h"
#include "tensor/device_state.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {

Binding::Binding(const CompiledSchedule& compiled, const Shape& symbols)
    : schedule_(compiled.schedule),
      executable_(*compiled.executable),
      memory_(compiled.memory),
      symbols_(symbols),
      addresses_(schedule_.slots.size()) {
  std::vector<const Schedule::Growing*> growth(schedule_.slots.size());
  for (const Schedule::Growing& growing : schedule_.growing) growth[growing.slot] = &growing;
  std::vector<std::size_t> buffer_of(schedule_.slots.size());
  for (int index = 0; index < std::ssize(schedule_.slots); ++index) {
    const Slot& slot = schedule_.slots[index];
    if (slot.kind == Slot::Kind::output || growth[index] != nullptr) {
      buffer_of[index] = written_.size();
      Written& written =
          written_.emplace_back(Written{index, sizes_for(slot.shape), growth[index]});
      if (written.growing != nullptr) written.new_length = sizes_for({written.growing->new_length});
    } else if (slot.kind == Slot::Kind::input) {
      inputs_.push_back({index, slot.input});
    }
  }
  for (const Schedule::Output& output : schedule_.outputs) {
    results_.push_back({buffer_of[output.slot], sizes_for(output.shape)});
  }
  evaluate_sizes();
  place_temporaries();
}

std::size_t Binding::sizes_for(const Dims& dims) {
  constexpr std::size_t kFarthestSearch = 16;
  for (std::size_t i = sizes_.size() - std::min(sizes_.size(), kFarthestSearch); i < sizes_.size();
       ++i) {
    if (sizes_[i].dims == dims) return i;
  }
  sizes_.push_back({dims, !std::all_of(dims.begin(), dims.end(),
                                       [](const Dim& dim) { return dim.is_constant(); })});
  return sizes_.size() - 1;
}

void Binding::evaluate_sizes() {
  for (Sizes& sizes : sizes_) {
    sizes.shape = evaluate(sizes.dims, symbols_);
    sizes.strides = row_major_strides(sizes.shape);
  }
}

// With room for decode symbols to reach the next power of two, so that addresses stay fixed.
void Binding::place_temporaries() {
  room_ = memory_.sizes(symbols_);
  if (!schedule_.decode_symbols.empty()) {
    Shape roomy = symbols_;
    for (const int symbol : schedule_.decode_symbols) {
      roomy[symbol] = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(roomy[symbol]));
    }
    // A size may also shrink as a symbol grows.
    std::ranges::transform(room_, memory_.sizes(roomy), room_.begin(),
                           [](std::int64_t a, std::int64_t b) { return std::max(a, b); });
  }
  const MemoryPlan plan = memory_.plan(room_);
  arena_bytes_ = plan.arena_bytes;
  temporaries_.reserve(plan.lifetimes.size());
  for (const Lifetime& lifetime : plan.lifetimes) {
    temporaries_.push_back({lifetime.slot, lifetime.offset});
  }
}

bool Binding::advance(const Shape& symbols) {
  if (symbols == symbols_) return true;
  if (schedule_.decode_symbols.empty()) return false;
  Shape steady = symbols;
  for (const int symbol : schedule_.decode_symbols) steady[symbol] = symbols_[symbol];
  if (steady != symbols_ || !std::ranges::equal(memory_.sizes(symbols), room_, std::less_equal()))
    return false;
  if (instance_ != nullptr && !instance_->advance(symbols)) instance_ = executable_.bind(symbols);
  symbols_ = symbols;
  evaluate_sizes();
  return true;
}

std::vector<Tensor> Binding::run(std::span<const Tensor> feed, const Site& site, Action action,
                                 std::vector<double>* step_seconds) {
  Queue& queue = site.queue;
  std::vector<BufferPtr> reads;
  std::vector<BufferPtr> updates;
  std::vector<StatusPtr> inherited;
  const auto inherit = [&](const Tensor& tensor) {
    if (!inherited.empty() && tensor.state().own_status == inherited.back()) return;
    StatusPtr status = tensor.state().status();
    if (status && std::find(inherited.begin(), inherited.end(), status) == inherited.end()) {
      inherited.push_back(std::move(status));
    }
  };
  reads.reserve(inputs_.size() + 1);
  SmallUploads uploads(site.device);
  for (const auto& [slot, position] : inputs_) {
    if (uploads.add(feed[position], addresses_[slot])) continue;
    const Tensor input = kernel_ready(feed[position], site.device, queue);
    if (schedule_.slots[slot].is_updated) {
      updates.emplace_back(input.state().buffer)->before_write(queue);
    } else {
      reads.emplace_back(input.state().buffer)->before_read(queue);
    }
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
  for (const auto& [slot, sizes, growing, new_length] : written_) {
    const Shape& shape = sizes_[sizes].shape;
    if (growing == nullptr) {
      constexpr std::size_t kLargestRounded = 16U << 20U;
      const std::size_t bytes = byte_count(schedule_.slots[slot].dtype, shape);
      const bool rounds = site.rounds_outputs && !site.device.is_host() && sizes_[sizes].varies &&
                          bytes <= kLargestRounded;
      writes.push_back(site.device.allocate(rounds ? std::bit_ceil(bytes) : bytes, queue));
    } else {
      const Tensor& past = feed[schedule_.slots[slot].input];
      const Extension extension{shape, growing->axis, sizes_[new_length].shape.front(),
                                action == Action::launch};
      writes.push_back(buffer_to_extend(past, extension, site.device, queue));
      inherit(past);
    }
    addresses_[slot] = writes.back()->data();
  }
  const FaultSites& sites = schedule_.fault_sites;
  const bool may_fault = sites || executable_.may_be_cut_short();
  const StatusPtr status =
      may_fault || !inherited.empty() ? Status::create(site.device, inherited, sites) : nullptr;
  if (site.status != nullptr) *site.status = status;

  // Also after a failed launch, when some kernels may be running on these buffers.
  const auto mark_uses = [&] {
    const EventPtr done = queue.record();
    if (site.end != nullptr) *site.end = done;
    if (status) status->ends_at(done);
    for (const BufferPtr& buffer : reads) buffer->after_read(queue, done);
    for (const BufferPtr& buffer : updates) buffer->after_write(queue, done);
    for (std::size_t i = 0; i < writes.size(); ++i) {
      writes[i]->after_write(queue, done, written_[i].growing == nullptr ? status : nullptr);
    }
    if (arena_bytes_ > 0) arena->after_write(queue, done);
  };
  try {
    // Only now that the memory is there, since kernels build tables that grow with their sizes.
    if (instance_ == nullptr) instance_ = executable_.bind(symbols_);
    if (BufferPtr uploaded = uploads.send(queue)) reads.push_back(std::move(uploaded));
    const Launch launch{queue, addresses_, may_fault ? status->word() : nullptr, site.other_runs};
    if (action == Action::launch) {
      instance_->launch(launch);
    } else {
      for (const StepLoop& loop : schedule_.loops) BoundLoop(loop, symbols_).move_to(0, addresses_);
      instance_->warm_up(launch);
    }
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
  tensors.reserve(results_.size());
  for (const auto& [buffer, sizes] : results_) {
    const Written& written = written_[buffer];
    auto state = std::make_shared<TensorState>();
    state->buffer = writes[buffer];
    state->dtype = schedule_.slots[written.slot].dtype;
    state->shape = sizes_[sizes].shape;
    // A KV cache is the start of its buffer, and has that buffer's strides.
    state->strides = sizes_[written.growing == nullptr ? sizes : written.sizes].strides;
    if (written.growing != nullptr) state->own_status = status;
    tensors.emplace_back(std::move(state));
  }
  return tensors;
}

}  // namespace roost
