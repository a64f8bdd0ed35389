// How the pool's threads wait for each other. None of it takes a lock, whose holder could lose its
// CPU and stop the others.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>

namespace roost {

using Clock = std::chrono::steady_clock;

/// Eases a spinning loop's load on the core.
void relax();

/// Whether the condition came true in a short while. `each_round` runs every few microseconds.
template <class Condition, class Action>
bool spin_until(const Condition& condition, const Action& each_round) {
  // Longer than the gap between two kernels of a run, and than waking a thread takes.
  constexpr std::chrono::microseconds kSpinTime{300};
  const Clock::time_point deadline = Clock::now() + kSpinTime;
  do {
    each_round();
    for (int spin = 0; spin < 256; ++spin) {
      if (condition()) return true;
      relax();
    }
  } while (Clock::now() < deadline);
  return false;
}

/// Lets one thread at a time sleep until another changes a condition.
class Bell {
 public:
  Bell();
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell();

  /// Call it after changing the condition.
  void ring();

  /// The condition may not hold when it returns.
  template <class Condition>
  void sleep_unless(const Condition& condition) {
    sleeping_ = true;
    if (!condition() || !sleeping_.exchange(false)) sleep();
  }

 private:
  void sleep();

  std::atomic<bool> sleeping_ = false;
  sem_t wakeups_{};
};

}  // namespace roost
