#pragma once

namespace roost::gpu {

/// Held around a call into a compiler, whose statics must not be destroyed under it. Exit waits
/// for those that are held, and from then on making one raises an Error.
class ExitGuard {
 public:
  ExitGuard();
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard();
};

}  // namespace roost::gpu
