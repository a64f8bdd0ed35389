// A MatMul or a Conv of 8-bit codes, on instructions that multiply raw bytes.
#pragma once

#include <optional>

#include "backends/gpu/target.h"
#include "graph/graph.h"

namespace roost::gpu {

/// Whether it is such a node, before or after `as_byte_gemm`. Its first input has the dtype of the
/// codes: an integer, or a float8.
bool multiplies_bytes(Value node);
/// Such a node from a GEMM of its raw bytes, which `prepare` has laid out. Nothing for any other.
std::optional<Value> as_byte_gemm(Value node, const Target& target,
                                  Value (*prepare)(Value, const Target&));

}  // namespace roost::gpu
