// Far above what real models need, and low enough that a bad file is refused quickly.
#pragma once

#include <cstdint>

namespace roost::onnx {

/// Subgraphs and function calls inside one another.
constexpr int kMaxNesting = 64;
constexpr int kMaxRank = 32;
/// With every function call expanded.
constexpr std::int64_t kMaxNodes = 2'000'000;
/// Of a recurrent layer, and the parts of a split into a sequence.
constexpr std::int64_t kMaxUnrolledSteps = 4096;
/// Of the dense forms of all of a model's sparse tensors.
constexpr std::int64_t kMaxDensifiedBytes = std::int64_t{1} << 30;

}  // namespace roost::onnx
