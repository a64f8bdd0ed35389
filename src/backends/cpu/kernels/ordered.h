// The kernels whose results depend on the order of their elements.
#pragma once

#include <cmath>
#include <type_traits>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

KernelPtr bind_scan(const StepBinding& binding);
KernelPtr bind_sort(const StepBinding& binding);
KernelPtr bind_scatter(const StepBinding& binding);

/// Calls `visit` with the function that takes one more T into a sum, product, max or min.
template <class T, class Visit>
void visit_reduction(Reduction reduction, const Visit& visit) {
  // Unsigned arithmetic wraps.
  using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                               std::type_identity<T>>::type;
  switch (reduction) {
    case Reduction::max: return visit([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
    case Reduction::min: return visit([](T a, T b) { return a < b || std::isnan(a) ? a : b; });
    case Reduction::product:
      return visit([](Wrapping a, Wrapping b) { return static_cast<T>(a * b); });
    default: return visit([](Wrapping a, Wrapping b) { return static_cast<T>(a + b); });
  }
}

}  // namespace roost::cpu
