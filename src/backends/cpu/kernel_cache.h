#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

/// Keeps a step's latest kernel for as long as the symbols that it mentions keep their values. A
/// decoder is bound anew for each token, but most of its steps do not see the context grow.
class KernelCache {
 public:
  explicit KernelCache(const Step& step);

  /// Thread-safe.
  std::shared_ptr<const Kernel> get(const StepBinding& binding);

 private:
  std::vector<int> symbols_;
  std::mutex mutex_;
  std::vector<std::int64_t> values_;
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace roost::cpu
