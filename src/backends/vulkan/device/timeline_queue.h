#pragma once

#include "backends/vulkan/device/heap.h"
#include "backends/vulkan/device/timeline.h"
#include "tensor/device_state.h"

namespace roost::vulkan {

/// The Timeline as a Queue. Transfers pass through blocks of mapped memory.
class TimelineQueue final : public Queue {
 public:
  struct Resources {
    Timeline& timeline;
    Heap& tensors;
    Heap& mapped;
    Counters& counters;
  };

  explicit TimelineQueue(const Resources& resources);

  void wait_for(const EventPtr& event) override;
  EventPtr record() override;

  void upload_padded(std::byte* to, const std::byte* host, std::size_t bytes,
                     std::size_t padding) override;
  void download(std::byte* host, const std::byte* from, std::size_t bytes) override;
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override;
  void copy_rows(const RowCopy& rows) override;

  void* handle() const override { return &timeline_; }

 private:
  /// How many of these bytes cross a bus: none, where memory is unified.
  std::int64_t crossing(std::size_t bytes) const;
  /// Lends a block that the host may touch, and takes it back with the work that `use` queued.
  void with_staging(std::size_t bytes, const std::function<void(std::byte*)>& use);
  void copy_between(const Location& to, const Location& from, const RowCopy& rows);

  Timeline& timeline_;
  Heap& tensors_;
  Heap& mapped_;
  Counters& counters_;
  MemoryPool staging_;
};

}  // namespace roost::vulkan
