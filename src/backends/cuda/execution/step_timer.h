#pragma once

#include "backends/cuda/execution/tuner.h"

namespace roost::cuda {

/// A plan's kernels at known dims.
struct BoundKernels {
  const KernelSet& kernels;
  const Shape& symbols;
  const Weights& weights;
  Gpu& gpu;
};

/// The seconds that each kernel adds to a replayed graph of them all. This overwrites the launch's
/// temporaries and outputs. The GPU's context must be current.
///
/// Small kernels overlap their neighbours, and an event between two would end that. So what is
/// timed is a window of kernels as one graph, and a kernel's time is how much longer the window
/// takes when it ends one kernel later: launching and the events cancel out. Whatever lies outside
/// the window runs before and after it, so that the caches hold what they do in a real run.
std::vector<double> time_kernels(const BoundKernels& bound, const Launch& launch);

}  // namespace roost::cuda
