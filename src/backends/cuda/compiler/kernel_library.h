#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/codegen/kernel.h"
#include "backends/cuda/device/driver.h"

namespace roost::cuda {

struct CompileJob {
  /// Null to compile without loading.
  Gpu* gpu = nullptr;
  Target target;
  /// Counts the kernels that were not loaded yet.
  std::atomic<std::int64_t>* counter = nullptr;
  /// 0 takes every core.
  int threads = 0;
  /// When this turns true, the job ends early with an Error.
  const std::atomic<bool>* cancelled = nullptr;
};

/// The kernels' entry points: already loaded, else from the disk cache, else compiled in parallel.
/// They stay loaded until the process ends. With no GPU they are null.
std::vector<CUfunction> load_kernels(std::span<const Kernel* const> kernels, const CompileJob& job);

/// Stands for all that a binary depends on, apart from its generated source.
std::string toolchain_digest(const Target& target);

}  // namespace roost::cuda
