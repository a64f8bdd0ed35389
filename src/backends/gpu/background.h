#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace roost::gpu {

/// Runs optional work, one piece at a time, off the caller's thread. Work that fails is dropped.
/// It is cancelled and awaited when this is destroyed, or when the process exits.
class BackgroundTask {
 public:
  using Work = std::function<void(const std::atomic<bool>& cancelled)>;

  BackgroundTask();
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask();

  /// False if earlier work is still running.
  bool try_start(Work work);

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace roost::gpu
