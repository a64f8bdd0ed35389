// Where and when the system runs the calling thread.
#pragma once

#include <chrono>

namespace roost {

/// -1 where the system does not tell.
int current_cpu();

/// Moves to another of the CPUs that the thread may use, and leaves its affinity as it was. False
/// if there is none.
bool leave_cpu(int cpu);

/// How often the system considers running another thread, or 0 where it does not tell.
std::chrono::nanoseconds scheduler_tick();

}  // namespace roost
