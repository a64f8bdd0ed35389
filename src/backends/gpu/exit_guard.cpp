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

void release() {
  --held;
  held.notify_all();
}

void wait_for_guards() {
  exiting = true;
  for (int count = held; count != 0; count = held) held.wait(count);
}

// A compiler registers destructors as it goes, and those run before any earlier exit handler.
// Only the exiting thread's own thread_locals are sure to come first.
bool watch_main_thread() noexcept {
  struct Watch {
    ~Watch() { wait_for_guards(); }
  };
  pthread_atfork(nullptr, nullptr, [] { held = 0; });
  if (syscall(SYS_gettid) != getpid()) return false;
  thread_local const Watch watch;
  return true;
}

[[maybe_unused]] const bool kWatched = watch_main_thread();

}  // namespace

ExitGuard::ExitGuard() {
  // For a program that loads Roost, or exits, on another thread.
  [[maybe_unused]] static const int kRegistered = std::atexit(wait_for_guards);
  ++held;
  if (!exiting) return;
  release();
  fail("no kernel can be compiled while the process exits");
}

ExitGuard::~ExitGuard() { release(); }

}  // namespace roost::gpu
