#include "backends/gpu/exit_guard.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "tensor/fail.h"

namespace roost::gpu {
namespace {

std::atomic<int> held = 0;
std::atomic<bool> exiting = false;
std::atomic<void (*)()> pending_drain = nullptr;

void release() {
  --held;
  held.notify_all();
}

void wait_for_guards() {
  exiting = true;
  for (int count = held; count != 0; count = held) held.wait(count);
  if (const auto drain = pending_drain.exchange(nullptr)) drain();
}

// A compiler registers destructors as it goes, and those run before any earlier exit handler.
// Only the exiting thread's own thread_locals are sure to come first.
bool watch_main_thread() noexcept {
  struct Watch {
    ~Watch() { wait_for_guards(); }
  };
  pthread_atfork(nullptr, nullptr, [] {
    held = 0;
    pending_drain = nullptr;
  });
#ifdef __APPLE__
  if (pthread_main_np() != 1) return false;
#else
  if (syscall(SYS_gettid) != getpid()) return false;
#endif
  thread_local const Watch watch;
  return true;
}

[[maybe_unused]] const bool kWatched = watch_main_thread();

}  // namespace

ExitGuard::ExitGuard(std::nothrow_t /*tag*/) noexcept {
  ++held;
  is_held_ = !exiting;
  if (!is_held_) release();
}

ExitGuard::ExitGuard() : ExitGuard(std::nothrow) {
  if (!is_held_) fail("no kernel can be compiled while the process exits");
  // For a program that loads Roost, or exits, on another thread.
  [[maybe_unused]] static const int kRegistered = wait_for_guards_at_exit();
}

ExitGuard::~ExitGuard() {
  if (is_held_) release();
}

int wait_for_guards_at_exit() { return std::atexit(wait_for_guards); }

void drain_at_exit(void (*drain)()) {
  pending_drain = drain;
  wait_for_guards_at_exit();
}

}  // namespace roost::gpu
