#pragma once

#include <optional>

#include "graph/schedule.h"

namespace roost::gpu {

/// MatMul and Conv as one problem: batches of A [rows, depth] times B [columns, depth].
struct ProductForm {
  explicit ProductForm(const Step& step);

  Dim batches;
  Dim rows;
  Dim columns;
  /// For each tap.
  Dim channels;
  Dim depth;
  /// Whether batches are groups of channels, which lie side by side in the result.
  bool grouped = false;
  /// Empty for MatMul, and for a Conv that amounts to one.
  Window window;

  /// A's batch axes, and its [image, *spatial, channel] with the offset.
  Layout left_batch;
  Layout left;
  /// B as [*batch, column, *depth].
  Expression right;
  int right_batch_rank = 0;
};

/// One filter for each channel.
bool is_depthwise(const Conv& conv, const Dims& weight_shape);

/// The axes of both, with the offset of the first.
Layout joined(Layout outer, const Layout& inner);
/// As one axis, if its axes allow that.
std::optional<Layout> as_one_axis(const Layout& layout);

inline std::int64_t tiles_in(const Dim& size, std::int64_t tile) {
  return (size.hint() + tile - 1) / tile;
}

}  // namespace roost::gpu
