// 3x3 convolution by Winograd's F(2x2, 3x3): 16 products for four outputs, instead of 36. Its
// coefficients are 1 and 1/2, so it is as accurate as the direct sum; the larger forms are not.
#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/panels.h"

namespace roost::cpu {

/// Whether a Conv step with constant filters gains from it.
bool suits_winograd(const Step& step);

/// The resident, transformed filters, which bind_winograd takes as its packed weight.
std::shared_ptr<Buffer> pack_for_winograd(const Panels& filters, const WeightSource& source);

KernelPtr bind_winograd(const StepBinding& binding);

}  // namespace roost::cpu
