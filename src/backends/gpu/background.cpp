#include "backends/gpu/background.h"

#include <unistd.h>

#include <thread>

#include "backends/gpu/exit_guard.h"

namespace roost::gpu {

BackgroundTask::~BackgroundTask() {
  state_->cancelled = true;
  if (state_->process == getpid())
    state_->running.wait(true);  // A forked child has no such thread.
}

bool BackgroundTask::try_start(Work work) {
  if (state_->running.exchange(true)) return false;
  state_->process = getpid();
  // The first kernels have been compiled, so the compiler has registered its destructors.
  [[maybe_unused]] static const int kRegistered = wait_for_guards_at_exit();
  const auto finish = [state = state_] {
    state->running = false;
    state->running.notify_all();
  };
  try {
    std::thread([state = state_, work = std::move(work), finish] {
      try {
        const ExitGuard guard;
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
