#pragma once

#include "backends/cuda/device/gpu.h"
#include "backends/gpu/platform.h"

namespace roost::cuda {

/// The seconds that each kernel adds to a replayed graph of them all. This overwrites the launch's
/// temporaries and outputs. The GPU's context must be current.
///
/// Small kernels overlap their neighbours, and an event between two would end that. So what is
/// timed is a window of kernels as one graph, and a kernel's time is how much longer the window
/// takes when it ends one kernel later: launching and the events cancel out. Whatever lies outside
/// the window runs before and after it, so that the caches hold what they do in a real run.
std::vector<double> time_kernels(const gpu::BoundKernels& bound, Gpu& gpu, const Launch& launch);

}  // namespace roost::cuda
