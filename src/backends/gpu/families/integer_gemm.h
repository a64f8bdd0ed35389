// A MatMul or a Conv of 8-bit codes, on instructions that sum products of bytes exactly.
#pragma once

#include <optional>

#include "backends/gpu/target.h"
#include "graph/graph.h"

namespace roost::gpu {

/// Whether it is such a node for this target, before or after `as_byte_gemm`.
bool multiplies_bytes(Value node, const Target& target);
/// Such a node from a prepared GEMM of its raw bytes. Nothing for any other node.
std::optional<Value> as_byte_gemm(Value node, const Target& target);

}  // namespace roost::gpu
