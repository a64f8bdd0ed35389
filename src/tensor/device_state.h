#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "roost/device.h"
#include "tensor/buffer.h"
#include "tensor/queue.h"

namespace roost {

struct Counters {
  std::atomic<std::int64_t> bytes_to_device = 0;
  std::atomic<std::int64_t> bytes_to_host = 0;
  std::atomic<std::int64_t> bytes_copied = 0;
  std::atomic<std::int64_t> plans_compiled = 0;
  /// Built by the run-time compiler, or read from the disk cache: both stall a run.
  std::atomic<std::int64_t> kernels_compiled = 0;
  std::atomic<std::int64_t> kernels_launched = 0;
  std::atomic<std::int64_t> graphs_replayed = 0;
};

/// Names a weight by its content and its packing.
struct WeightKey {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  bool operator==(const WeightKey&) const = default;
};
WeightKey weight_key(std::span<const std::byte> content, std::string_view packing);

/// The memory and queues of one device. It lives until the process ends.
class DeviceState {
 public:
  virtual ~DeviceState() = default;

  const std::string& name() const;
  bool is_host() const;
  Counters& counters();

  /// Where work goes unless it runs beside other work.
  Queue& queue();
  /// One more queue, which Device::synchronize also waits for.
  virtual std::shared_ptr<Queue> make_queue() = 0;
  /// The queue that stands for a caller's stream.
  virtual std::shared_ptr<Queue> queue_for(Stream stream) = 0;

  /// Pooled memory, aligned to 256 bytes, that work on `queue` may write at once.
  BufferPtr allocate(std::size_t bytes, Queue& queue);

  /// The resident copy of a weight, complete on return. Only if there is none does `pack` fill
  /// `bytes` of host memory to be uploaded. Holding the buffer pins it.
  BufferPtr weight(const WeightKey& key, std::size_t bytes,
                   const std::function<void(std::byte*)>& pack);
};

/// The CPU.
Device host_device();

}  // namespace roost
