// What families prepare their nodes with.
#pragma once

#include "graph/build.h"

namespace roost::gpu {

inline Value copy(Value x) { return map(Function::copy, x); }
Value with_inputs(Value node, Values inputs);
/// False for a node that is folded, or that reads or gives nothing.
bool has_work(Value node);
/// Whether it is a constant that a kernel can read where it lies.
bool is_weight(Value x);

/// `x`, copied unless each line along its last axis can be read in aligned pieces of 16 bytes.
Value aligned_lines(Value x);

}  // namespace roost::gpu
