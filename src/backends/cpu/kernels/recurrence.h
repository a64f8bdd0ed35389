// An LSTM or a GRU so small that a loop of ordinary kernels would spend its time between them. Each
// task takes one sequence in one direction through many steps, with the weights in its own cache.
#pragma once

#include "backends/cpu/kernels/kernel.h"
#include "graph/graph.h"

namespace roost::cpu {

bool is_small_recurrence(Value node);
/// Constant weights become float32, with a row for each cell.
Value prepare_recurrence(Value node);
KernelPtr bind_recurrence(const StepBinding& binding);

}  // namespace roost::cpu
