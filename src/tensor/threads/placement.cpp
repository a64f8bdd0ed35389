#include "tensor/threads/placement.h"

#include <sched.h>

#include <ctime>

namespace roost {

#ifdef __linux__

int current_cpu() { return sched_getcpu(); }

bool leave_cpu(int cpu) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return false;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof(others), &others) != 0) return false;
  // A mask that someone else has set meanwhile stays.
  cpu_set_t now;
  if (sched_getaffinity(0, sizeof(now), &now) == 0 && CPU_EQUAL(&now, &others)) {
    sched_setaffinity(0, sizeof(allowed), &allowed);
  }
  return true;
}

// The coarse clock advances once a tick.
std::chrono::nanoseconds scheduler_tick() {
  timespec resolution{};
  clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
  return std::chrono::nanoseconds(resolution.tv_nsec);
}

#else

int current_cpu() { return -1; }

bool leave_cpu(int /*cpu*/) { return false; }

std::chrono::nanoseconds scheduler_tick() { return {}; }

#endif

}  // namespace roost
