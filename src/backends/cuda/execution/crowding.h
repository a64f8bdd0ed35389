#pragma once

#include <memory>
#include <span>

#include "backends/cuda/execution/tuner.h"

namespace roost::cuda {

/// With so many other runs under way, a run does better to leave them most of the GPU.
constexpr int kRunsInACrowd = 2;

/// `alone`, the kernels of these steps at these sizes, with a crowded_kernel in the place of each
/// that has one. Null if none has.
std::shared_ptr<const KernelSet> crowded_set(const KernelSet& alone, std::span<const Step> steps,
                                             const Dims& sizes, const Context& context,
                                             const CompileJob& job);

}  // namespace roost::cuda
