#pragma once

#include "backends/cuda/compiler/kernel_library.h"
#include "backends/cuda/execution/kernel_call.h"
#include "backends/gpu/tuning.h"

namespace roost::cuda {

/// One kernel for each step.
using KernelSet = std::vector<LoadedKernel>;

/// Chooses among each step's candidates. Choices that were measured are kept on disk.
class Tuner {
 public:
  /// The candidates come in order of expected merit.
  Tuner(std::vector<std::vector<Kernel>> candidates, Shape symbols, const CompileJob& job);

  /// What was measured before, else what is expected to be best.
  KernelSet best_known() const;

  /// Times the candidates of the steps that were not measured before. This overwrites the
  /// launch's temporaries and outputs. The GPU's context must be current.
  void measure(const Launch& launch, const Weights& weights);

 private:
  using Group = TuningGroup;

  std::vector<std::vector<Kernel>> candidates_;
  Shape symbols_;
  CompileJob job_;
  std::vector<Group> groups_;
};

KernelSet load_set(std::vector<Kernel> kernels, const CompileJob& job);

}  // namespace roost::cuda
