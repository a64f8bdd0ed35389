#pragma once

#include <cstdint>
#include <mutex>
#include <span>

#include "backends/cuda/device/events.h"
#include "backends/cuda/device/pinned_memory.h"

namespace roost::cuda {

/// What the queues of one GPU share.
struct QueueResources {
  explicit QueueResources(Gpu& owner) : gpu(owner), events(owner), pinned(owner) {}

  Gpu& gpu;
  EventPool events;
  PinnedMemory pinned;
};

/// Raises an Error if the stream's work is going into someone's graph. That graph would go on using
/// memory after Roost had reused it. The GPU's context must be current.
void refuse_if_capturing(CUstream stream);

/// A CUDA stream.
class StreamQueue final : public Queue {
 public:
  /// A new stream, which does not synchronise with CUDA's default one.
  explicit StreamQueue(QueueResources& resources);
  /// The caller's stream, which stays the caller's.
  StreamQueue(QueueResources& resources, CUstream stream);
  StreamQueue(const StreamQueue&) = delete;
  StreamQueue& operator=(const StreamQueue&) = delete;
  ~StreamQueue() override;

  void wait_for(const EventPtr& event) override;
  EventPtr record() override;
  /// It covers Roost's work here, and can be waited for even after a caller's stream is gone.
  EventPtr last_recorded() const;

  void upload_padded(std::byte* to, const std::byte* host, std::size_t bytes,
                     std::size_t padding) override;
  void download(std::byte* host, const std::byte* from, std::size_t bytes) override;
  HostBytes fetch(const std::byte* from, std::size_t bytes) override;
  void copy_rows(const RowCopy& rows) override;
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override;

  void* handle() const override { return stream_; }
  /// See Workspace. It is allocated when a kernel first needs it.
  std::byte* workspace();

 private:
  /// Uploads through page-locked memory, a bounded amount at a time.
  void stage(std::byte* to, std::span<const std::byte> host);
  /// Between any two addresses that the GPU can reach.
  void queue_copy(std::byte* to, const std::byte* from, std::size_t bytes);

  QueueResources& resources_;
  CUstream stream_ = nullptr;
  bool owned_;
  std::once_flag allocated_;
  CUdeviceptr workspace_ = 0;

  mutable std::mutex mutex_;
  std::uint64_t recorded_count_ = 0;
  EventPtr last_recorded_;
};

}  // namespace roost::cuda
