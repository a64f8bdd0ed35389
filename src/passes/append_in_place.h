// For an output `present = Concat(past, new)` whose past is an input, the run appends to the
// past's own buffer, which has room to spare, and returns a longer view of it. An output that is
// an input with a few rows overwritten, at positions that are data, is also made where that lies.
#pragma once

#include <cstdint>
#include <optional>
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

/// An output that is a Scatter in place, and so is missing from the schedule's.
struct Overwrite {
  int input = 0;
  int output = 0;
  Dims shape;
  /// The shape of the buffer that the schedule takes for the input.
  Dims room;
  /// Of a RaggedAppend: its position in Growth::starts, and the count of its tokens.
  std::optional<int> starts;
  Dim tokens;
  /// Of any other: where Growth::saved has the cells that it overwrites, and their positions.
  int cells = 0;
  int positions = 0;
};

struct Growth {
  Values outputs;
  /// In the order of the outputs.
  std::vector<Overwrite> overwrites;
  /// What the host, and what the device, must compute before the run.
  Values starts;
  Values saved;
  /// One for each symbol that was added, in order.
  std::vector<Capacity> capacities;
  /// The symbols that do not describe what is appended.
  std::vector<int> decode_symbols;
};

/// A step of one token runs on other kernels than a prompt does, so its ones are fixed.
void fix_single_steps(const Values& outputs);

Growth append_in_place(const Values& outputs);

}  // namespace roost
