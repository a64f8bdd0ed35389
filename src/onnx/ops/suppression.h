// The parts of NonMaxSuppression that a device runs. Every class of every image picks its best
// remaining box at once, and drops those that overlap it.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace roost::onnx {

constexpr std::int64_t kPicksInARound = 8;

/// (boxes, scores, optional threshold) -> (corners, scores), where -infinity marks a box as gone.
Values start_suppression(const Values& inputs, bool centered);
/// (corners, scores, threshold) -> (scores, picks [B, C, kPicksInARound], whether any is left).
/// A pick is -1 where there was no box.
Values suppression_round(Graph& graph, const Values& inputs);
/// Picks -> (rows of image, class and box, how many of those rows count).
Values list_picks(Graph& graph, const Values& inputs);

}  // namespace roost::onnx
