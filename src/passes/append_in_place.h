// For an output `present = Concat(past, new)` whose past is an input, the run appends to the
// past's own buffer, which has room to spare, and returns a longer view of it.
#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"

namespace roost {

/// The rule that gives a symbol its value: the room that a buffer of this length has. It doubles,
/// so all the copies of a growing tensor come to less than twice its final size.
struct Capacity {
  Dim length;
  std::int64_t least = 1;

  std::int64_t at(std::int64_t cells) const;
  bool operator==(const Capacity&) const = default;
};

struct Growth {
  Values outputs;
  /// One for each symbol that was added, in order.
  std::vector<Capacity> capacities;
  /// The symbols that do not describe what is appended.
  std::vector<int> decode_symbols;
};

/// A step of one token runs on other kernels than a prompt does, so its ones are fixed.
void fix_single_steps(const Values& outputs);

Growth append_in_place(const Values& outputs);

}  // namespace roost
