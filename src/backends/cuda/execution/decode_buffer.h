#pragma once

#include "backends/cuda/codegen/cuda_writer.h"
#include "backends/cuda/device/gpu.h"
#include "graph/backend.h"

namespace roost::cuda {

/// A DecodeTable's values on the GPU. One thread uses it at a time.
class DecodeBuffer {
 public:
  DecodeBuffer(const DecodeTable& table, Gpu& gpu, Queue& queue);
  DecodeBuffer(const DecodeBuffer&) = delete;
  DecodeBuffer& operator=(const DecodeBuffer&) = delete;
  ~DecodeBuffer();

  std::byte* data() const { return buffer_->data(); }
  /// Call these before and after queueing the kernels that read it.
  void write(const Launch& launch, std::span<const std::int64_t> symbols);
  void mark_used(Queue& queue);

 private:
  void record_use_by_own_queue();

  const DecodeTable& table_;
  Gpu& gpu_;
  BufferPtr buffer_;
  Shape values_;
  /// An event costs microseconds on every step. The device's own queue is never destroyed, so its
  /// event can be put off until another queue, or the pool, gets the memory.
  bool owes_event_ = false;
};

}  // namespace roost::cuda
