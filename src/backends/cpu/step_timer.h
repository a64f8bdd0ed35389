#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

/// The least seconds of each kernel, since page faults and other processes only ever add to them.
/// All run in order several times, so that the caches hold what they do in a real run.
std::vector<double> time_kernels(std::span<const std::shared_ptr<const Kernel>> kernels,
                                 const Context& context);

}  // namespace roost::cpu
