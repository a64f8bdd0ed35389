#pragma once

#include <mutex>
#include <vector>

#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/gpu.h"

namespace roost::cuda {

/// A GPU's events, which are reused rather than destroyed. Thread-safe.
class EventPool {
 public:
  explicit EventPool(const Gpu& gpu) : gpu_(gpu) {}

  /// The GPU's context must be current, as it must for `make_wait`.
  EventPtr record(CUstream stream, Event::Position position);
  /// The event must come from a pool, of this GPU or another.
  static void make_wait(CUstream stream, const Event& event);

 private:
  class PooledEvent;

  const Gpu& gpu_;
  std::mutex mutex_;
  std::vector<CUevent> unused_;
};

}  // namespace roost::cuda
