#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "tensor/threads/placement.h"
#include "tensor/threads/waiting.h"

namespace roost {

/// How a worker shares CPUs with other threads, so that its caller never waits for one of them.
class Turns {
 public:
  void start() { end_ = Clock::now() + length_; }
  bool is_over() const { return Clock::now() >= end_; }

  /// Call it between tasks.
  void make_way(int caller_cpu) {
    // Time on the caller's own CPU is only taken from the caller. The system would leave the two
    // together for as long as every other CPU has a busy thread too.
    const bool crowds_caller = caller_cpu >= 0 && caller_cpu == current_cpu();
    if (!crowds_caller && !is_over()) return;
    if (!crowds_caller || !move_from(caller_cpu)) std::this_thread::yield();
    start();
  }

 private:
  /// With more threads than CPUs no place is good, and moving must cost next to nothing.
  static constexpr std::chrono::microseconds kLeastStay{4000};

  /// The system takes a CPU away at a tick of its clock, and the whole run would then wait for the
  /// task that was under way. Offering it after half a tick is sooner, and shares it evenly.
  static Clock::duration turn_length() {
    using std::chrono::milliseconds;
    return std::clamp<Clock::duration>(scheduler_tick() / 2, milliseconds(1), milliseconds(2));
  }

  bool move_from(int cpu) {
    const Clock::time_point now = Clock::now();
    if (now < moved_ + kLeastStay) return false;
    moved_ = now;
    return leave_cpu(cpu);
  }

  Clock::duration length_ = turn_length();
  Clock::time_point end_ = Clock::now() + length_;
  Clock::time_point moved_;
};

}  // namespace roost
