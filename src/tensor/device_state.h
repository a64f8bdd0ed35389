#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "roost/device.h"
#include "tensor/buffer.h"
#include "tensor/memory_pool.h"
#include "tensor/queue.h"

namespace roost {

class Tensor;
class WeightStore;

struct Counters {
  std::atomic<std::int64_t> bytes_to_device = 0;
  std::atomic<std::int64_t> bytes_to_host = 0;
  std::atomic<std::int64_t> bytes_copied = 0;
  std::atomic<std::int64_t> plans_compiled = 0;
  /// Built by the run-time compiler, or read from the disk cache: both stall a run.
  std::atomic<std::int64_t> kernels_compiled = 0;
  std::atomic<std::int64_t> kernels_compiled_in_background = 0;
  std::atomic<std::int64_t> kernels_launched = 0;
  std::atomic<std::int64_t> graphs_replayed = 0;
  /// Runs that took kernels which leave most of the GPU to other runs.
  std::atomic<std::int64_t> runs_overlapped = 0;
};

/// Names a weight by its content and its packing.
struct WeightKey {
  std::uint64_t low = 0;
  std::uint64_t high = 0;
  bool operator==(const WeightKey&) const = default;
  bool operator<(const WeightKey& other) const {
    return high != other.high ? high < other.high : low < other.low;
  }
};
WeightKey weight_key(std::span<const std::byte> content, std::string_view packing);

/// Makes a row-major copy of a view that is on a device, with a kernel. Kernels belong to a layer
/// above this one, which installs it.
using ViewCopier = Tensor (*)(const Tensor& view, Queue& queue);

/// The memory and queues of one device. It lives until the process ends.
class DeviceState : public std::enable_shared_from_this<DeviceState>, private MemorySource {
 public:
  ~DeviceState() override;

  const std::string& name() const { return name_; }
  bool is_host() const { return is_host_; }
  /// Whether the host can read and write its memory in place, at the same addresses. Its
  /// upload_queue then works on the host, at once.
  bool is_unified() const { return is_unified_; }
  /// In bytes.
  std::size_t total_memory() const { return total_memory_; }
  Counters& counters() { return counters_; }

  /// Where work goes unless it runs beside other work.
  virtual Queue& queue() = 0;
  /// One more queue, which Device::synchronize also waits for.
  virtual std::shared_ptr<Queue> make_queue() = 0;
  /// The queue that stands for a caller's stream.
  virtual std::shared_ptr<Queue> queue_for(Stream stream) = 0;
  /// Where uploads go to overlap with other work.
  virtual Queue& upload_queue() = 0;
  /// A queue with no work, which no one else is given while the result is held.
  std::shared_ptr<Queue> download_queue();
  /// Waits for all of Roost's work on every queue.
  virtual void wait_until_idle() = 0;

  /// Pooled memory, aligned to 256 bytes, that work on `queue` may write at once.
  BufferPtr allocate(std::size_t bytes, Queue& queue,
                     MemoryPool::Fit fit = MemoryPool::Fit::rounded);

  /// The resident copy of a weight, complete on return. Only if there is none does `pack` fill
  /// `bytes` of host memory to be uploaded. Holding the buffer pins it.
  BufferPtr weight(const WeightKey& key, std::size_t bytes,
                   const std::function<void(std::byte*)>& pack);

  /// Raises an Error unless kernels here can reach all of this memory.
  virtual void check_reachable(std::span<const std::byte> memory) = 0;
  /// Calls `release` now if the work is done, and else leaves it to release_finished.
  void release_after(PendingWork work, std::function<void()> release);
  /// It runs other people's code, so call it with no lock held.
  void release_finished();

  void install(ViewCopier copier) { view_copier_ = copier; }
  ViewCopier view_copier() const { return view_copier_; }

  MemoryPool& pool() { return pool_; }
  WeightStore& weights() { return *weights_; }
  StatusWords& status_words() { return status_words_; }
  Cache& cache() { return *cache_; }

 protected:
  struct Description {
    std::string name;
    bool is_host = false;
    bool is_unified = is_host;
    std::size_t total_memory = 0;
  };

  explicit DeviceState(Description description);

  /// Memory that is never freed, and that the host and kernels both know by this address.
  virtual Fault* allocate_shared_words(std::size_t count) = 0;

 private:
  struct DeferredRelease {
    PendingWork work;
    std::function<void()> release;
  };

  std::string name_;
  bool is_host_;
  bool is_unified_;
  std::size_t total_memory_;
  Counters counters_;
  MemoryPool pool_;
  StatusWords status_words_;
  std::unique_ptr<WeightStore> weights_;
  std::unique_ptr<Cache> cache_;
  std::atomic<ViewCopier> view_copier_ = nullptr;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Queue>> download_queues_;
  std::vector<DeferredRelease> deferred_;
};

/// The CPU.
Device host_device();

}  // namespace roost
