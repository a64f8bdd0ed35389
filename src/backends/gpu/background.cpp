#include "backends/gpu/background.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

namespace roost::gpu {

struct BackgroundTask::State {
  std::atomic<bool> running = false;
  std::atomic<bool> cancelled = false;
  pid_t process = getpid();

  void stop() {
    cancelled = true;
    if (process == getpid()) running.wait(true);  // A forked child has no such thread.
  }
};

namespace {

struct Started {
  std::mutex mutex;
  std::vector<std::weak_ptr<BackgroundTask::State>> tasks;
};

Started& started() {
  static auto* const list = new Started;
  return *list;
}

// The compiler's own statics must not be destroyed under a thread that is inside it.
void stop_all() {
  std::unique_lock lock(started().mutex);
  const auto tasks = started().tasks;
  // A task that is being started counts as running, and needs the lock to get anywhere.
  lock.unlock();
  for (const auto& task : tasks) {
    if (const auto state = task.lock()) state->stop();
  }
}

void stop_at_exit(const std::shared_ptr<BackgroundTask::State>& state) {
  [[maybe_unused]] static const int registered = std::atexit(stop_all);
  const std::lock_guard lock(started().mutex);
  std::erase_if(started().tasks,
                [&](const auto& task) { return task.expired() || task.lock() == state; });
  started().tasks.push_back(state);
}

}  // namespace

BackgroundTask::BackgroundTask() : state_(std::make_shared<State>()) {}

BackgroundTask::~BackgroundTask() { state_->stop(); }

bool BackgroundTask::try_start(Work work) {
  if (state_->cancelled || state_->running.exchange(true)) return false;
  const auto finish = [state = state_] {
    state->running = false;
    state->running.notify_all();
  };
  try {
    stop_at_exit(state_);
    std::thread([state = state_, work = std::move(work), finish] {
      try {
        work(state->cancelled);
      } catch (const std::exception&) {
        // The kernels in use are right, only slower. Warming up would report the cause.
      }
      finish();
    }).detach();
  } catch (const std::exception&) {
    finish();
  }
  return true;
}

}  // namespace roost::gpu
