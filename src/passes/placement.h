#pragma once

#include <string>
#include <vector>

#include "graph/backend.h"

namespace roost {

/// Puts every node on the back end: composite ops that it lacks are decomposed, and the rest are
/// adapted to it. A node that it cannot run is an Error, never a silent trip to the host.
Values place(const Values& outputs, const Backend& backend);

/// Bytes that must reach the device for a schedule to run.
struct Transfer {
  /// The position in the feed, or -1 for the constants, which cross once.
  int input = -1;
  Dim bytes;
};

/// At most one for each input. An input that only lends its shape needs none.
std::vector<Transfer> transfers_of(const Schedule& schedule);

}  // namespace roost
