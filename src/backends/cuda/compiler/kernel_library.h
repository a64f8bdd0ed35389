#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/compiler/modules.h"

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

/// Those that are loaded already, else from the disk cache, else compiled in parallel. With no GPU
/// they are null.
std::vector<ModulePtr> load_kernels(std::span<const Kernel* const> kernels, const CompileJob& job);

/// Stands for all that a binary depends on, apart from its generated source.
std::string toolchain_digest(const Target& target);

}  // namespace roost::cuda
