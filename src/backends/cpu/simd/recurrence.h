#pragma once

#include "backends/cpu/block.h"

namespace roost::cpu::simd {

/// Some steps of one sequence through an LSTM or a GRU, as the op Recurrence defines them. Blocks
/// are of float32, and those with a row for each step may run backward.
struct RecurrentSteps {
  bool is_lstm = true;
  std::int64_t cells = 0;
  std::int64_t steps = 0;
  Block inputs;
  /// One bool in each row.
  Block live;
  Block weights;
  const std::byte* bias = nullptr;
  /// The hidden state, and then an LSTM's memory. Both are updated.
  MutableBlock states;
  /// Room for the sums of all gates.
  std::byte* sums = nullptr;
  MutableBlock outputs;
};

void recur(const RecurrentSteps& job);

}  // namespace roost::cpu::simd
