#pragma once

#include <atomic>
#include <functional>
#include <memory>

namespace roost::gpu {

/// Runs optional work, one piece at a time, off the caller's thread. Work that fails is dropped.
/// It is cancelled and awaited when this is destroyed, and holds an ExitGuard.
class BackgroundTask {
 public:
  using Work = std::function<void(const std::atomic<bool>& cancelled)>;

  BackgroundTask() = default;
  BackgroundTask(const BackgroundTask&) = delete;
  BackgroundTask& operator=(const BackgroundTask&) = delete;
  ~BackgroundTask();

  /// False if earlier work is still running.
  bool try_start(Work work);

 private:
  struct State {
    std::atomic<bool> running = false;
    std::atomic<bool> cancelled = false;
    /// The one that runs the work.
    int process = 0;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace roost::gpu
