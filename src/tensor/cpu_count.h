#pragma once

namespace roost {

/// How many threads can run at once, given the affinity mask and the cgroup's CPU quota.
int usable_cpu_count();

}  // namespace roost
