// Far above what real models need, and low enough that a bad file is refused quickly.
#pragma once

#include <cstdint>

#include "tensor/fail.h"

namespace roost::onnx {

/// Subgraphs and function calls inside one another.
constexpr int kMaxNesting = 64;
constexpr int kMaxRank = 32;
/// With every function call expanded.
constexpr std::int64_t kMaxNodes = 2'000'000;
/// The same with bodies unrolled, and with the core nodes that they all become.
constexpr std::int64_t kMaxLoweredNodes = 16'000'000;
/// Of any op that is unrolled, such as Det or SplitToSequence.
constexpr std::int64_t kMaxUnrolledSteps = 4096;
/// Of the dense forms of all of a model's sparse tensors.
constexpr std::int64_t kMaxDensifiedBytes = std::int64_t{1} << 30;

inline void check_result_rank(std::int64_t rank) {
  if (rank > kMaxRank) fail("its result has {} axes; the limit is {}", rank, kMaxRank);
}

}  // namespace roost::onnx
