#include "backends/cuda/execution/decode_buffer.h"

namespace roost::cuda {

DecodeBuffer::DecodeBuffer(const DecodeTable& table, Gpu& gpu, Queue& queue)
    : table_(table),
      gpu_(gpu),
      buffer_(gpu.allocate(table.entries.size() * sizeof(std::int64_t), queue)) {}

DecodeBuffer::~DecodeBuffer() {
  destroy_on(gpu_, [&] { record_use_by_own_queue(); });
}

void DecodeBuffer::record_use_by_own_queue() {
  if (owes_event_) buffer_->after_write(gpu_.queue(), gpu_.queue().record());
  owes_event_ = false;
}

void DecodeBuffer::write(const Launch& launch, std::span<const std::int64_t> symbols) {
  Queue& queue = launch.queue;
  if (&queue != &gpu_.queue()) record_use_by_own_queue();
  buffer_->before_write(queue);

  Shape values;
  values.reserve(table_.entries.size());
  for (const DecodeTable::Entry& entry : table_.entries) {
    if (const auto* pointer = std::get_if<Pointer>(&entry)) {
      const void* address = launch.status;
      if (pointer->slot != Pointer::kStatus) address = launch.slots[pointer->slot];
      values.push_back(reinterpret_cast<std::intptr_t>(address));
    } else {
      values.push_back(std::get<Dim>(entry).evaluate(symbols));
    }
  }
  if (values == values_) return;
  queue.upload(data(), reinterpret_cast<const std::byte*>(values.data()), buffer_->size());
  values_ = std::move(values);
}

void DecodeBuffer::mark_used(Queue& queue) {
  owes_event_ = &queue == &gpu_.queue();
  if (!owes_event_) buffer_->after_write(queue, queue.record());
}

}  // namespace roost::cuda
