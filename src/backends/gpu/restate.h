// The parts of Backend::adapt that suit any GPU: equal computations that its kernels do better.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost::gpu {

Value copy(Value x);
Value with_inputs(Value node, Values inputs);
/// False for a node that is folded, or that reads or gives nothing.
bool has_work(Value node);

/// `x`, copied unless each line along its last axis can be read in aligned pieces of 16 bytes.
Value aligned_lines(Value x);

/// Whether this is a product with few rows whose B is computed from packed integers, which is
/// then best done as B is read.
bool reads_packed_operand(Value matmul);

/// For `tensor_cores`, both operands get aligned lines along the depth; a constant is only padded.
std::optional<Value> adapt_matmul(Value node, bool tensor_cores);
std::optional<Value> adapt_conv(Value node, const Conv& conv, bool tensor_cores);
std::optional<Value> adapt_pool(Value node);
Value concat_in_groups(const Values& parts, int axis);

}  // namespace roost::gpu
