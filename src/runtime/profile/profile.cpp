#include "roost/profile.h"

namespace roost {

std::optional<double> Profile::Kernel::distance() const {
  if (!seconds || !floor_seconds || *floor_seconds == 0) return std::nullopt;
  return *seconds / *floor_seconds;
}

std::optional<double> Profile::seconds() const {
  double total = 0;
  for (const Segment& segment : segments) {
    for (const Kernel& kernel : segment.kernels) {
      if (!kernel.seconds) return std::nullopt;
      total += *kernel.seconds * static_cast<double>(segment.runs);
    }
  }
  return total;
}

}  // namespace roost
