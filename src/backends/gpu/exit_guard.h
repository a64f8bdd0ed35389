#pragma once

#include <new>

namespace roost::gpu {

/// Held around a call into a compiler or a driver, whose statics must not be destroyed under it.
/// Exit waits for those that are held, and from then on no more can be had.
class ExitGuard {
 public:
  /// Raises an Error if the process is exiting.
  ExitGuard();
  /// For callers that cannot raise, and ask is_held.
  explicit ExitGuard(std::nothrow_t /*tag*/) noexcept;
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard();

  bool is_held() const { return is_held_; }

 private:
  bool is_held_;
};

/// Has exit wait for the guards before it runs any handler that is registered by now. Gives what
/// atexit does.
int wait_for_guards_at_exit();

/// Has exit call `drain` once no guard is held, to wait for a driver's own threads. Call it when
/// that driver has been loaded. There is one such function: the last that was given.
void drain_at_exit(void (*drain)());

}  // namespace roost::gpu
