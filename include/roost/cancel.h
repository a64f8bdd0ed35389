#pragma once

#include <functional>

namespace roost {

/// While it lives, this thread's runs ask `is_cancelled` between the trips of a loop or a recurrent
/// layer, and raise an Error if it says yes. What it throws passes through. Scopes nest, and all
/// are asked.
///
///     std::atomic<bool> stop = false;  // Another thread sets it.
///     const roost::CancelScope scope([&] { return stop.load(); });
///     session.run(feed);
class CancelScope {
 public:
  explicit CancelScope(std::function<bool()> is_cancelled);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  /// Raises an Error if one of this thread's scopes is cancelled.
  static void check();

 private:
  std::function<bool()> is_cancelled_;
  const CancelScope* outer_;
};

}  // namespace roost
