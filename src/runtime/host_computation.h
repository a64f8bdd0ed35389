#pragma once

#include <span>
#include <vector>

#include "runtime/binding.h"

namespace roost {

/// Values that the host computes for the compiler or for a guard, whatever the Session's device.
class HostComputation {
 public:
  /// One thread suits what a run waits for, which is over before another could wake. 0 takes all.
  HostComputation(const Values& values, Guards& guards, int threads = 1);

  const Schedule& schedule() const { return compiled_.schedule; }

  /// Thread-safe. Raises an Error if an index is out of range.
  std::vector<Tensor> run(std::span<const Tensor> feed, const Shape& symbols) const;

 private:
  CompiledSchedule compiled_;
};

}  // namespace roost
