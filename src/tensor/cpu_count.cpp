#include "tensor/cpu_count.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <string>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace roost {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

unsigned cpus_in_affinity_mask() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return std::thread::hardware_concurrency();
}

// No limit is spelled "max" by cgroup v2, which fails to parse, and -1 by v1.
double quota_of(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : kUnlimited;
}

// A group is bound by the quota of each of its ancestors too.
double tightest_quota(const std::string& mount, std::string group) {
  double quota = quota_of(mount + group);
  for (auto slash = group.rfind('/'); slash != std::string::npos; slash = group.rfind('/')) {
    group.resize(slash);
    quota = std::min(quota, quota_of(mount + group));
  }
  return quota;
}

double cgroup_quota() {
  double quota = kUnlimited;
  std::ifstream groups("/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, group)) {
    if (controllers.empty()) {
      quota = std::min(quota, tightest_quota("/sys/fs/cgroup", group));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      quota = std::min(quota, tightest_quota("/sys/fs/cgroup/cpu", group));
    }
  }
  return quota;
}

}  // namespace

int usable_cpu_count() {
  static const double quota = std::ceil(cgroup_quota());
  return std::max(1, static_cast<int>(std::min<double>(cpus_in_affinity_mask(), quota)));
}

}  // namespace roost
