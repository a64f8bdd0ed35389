#pragma once

#include "backends/cuda/codegen/kernel.h"
#include "graph/backend.h"

namespace roost::cuda {

/// A DriftTable's values on the GPU. One thread uses it at a time.
class DriftBuffer {
 public:
  DriftBuffer(const DriftTable& table, Gpu& gpu, Queue& queue);
  DriftBuffer(const DriftBuffer&) = delete;
  DriftBuffer& operator=(const DriftBuffer&) = delete;
  ~DriftBuffer();

  std::byte* data() const { return buffer_->data(); }
  /// Call these before and after queueing the kernels that read it.
  void write(const Launch& launch, std::span<const std::int64_t> symbols);
  void mark_used(Queue& queue);

 private:
  void record_use_by_own_queue();

  const DriftTable& table_;
  Gpu& gpu_;
  BufferPtr buffer_;
  Shape values_;
  /// An event costs microseconds on every step. The device's own queue is never destroyed, so its
  /// event can be put off until another queue, or the pool, gets the memory.
  bool owes_event_ = false;
};

}  // namespace roost::cuda
