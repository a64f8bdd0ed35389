#pragma once

#include <optional>

#include "backends/gpu/families/family.h"

namespace roost::gpu {

/// Takes any MatMul or Conv that is not quantized, one by lines of codes, and a few rows times
/// other codes with scales.
std::optional<Absorbs> match_gemm(Value node, const Target& target);
/// For the tensor cores, both operands get aligned lines along the depth; a constant is only
/// padded.
Value prepare_gemm(Value node, const Target& target);

/// MatMul and Conv as one problem: batches of A [rows, depth] times B [columns, depth].
struct GemmForm {
  explicit GemmForm(const Step& step);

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
  /// B as [*batch, column, *depth], dequantized.
  Expression right;
  int right_batch_rank = 0;
  /// Set if B is blocks of codes. `right` is then their bytes.
  std::optional<CodeFormat> codes;

  /// Writes kGrouped, the window, the sizes but for `batches`, and left_offset(batch, image).
  void write_form(KernelWriter& writer) const;
  /// Follows a kernel's name.
  std::string code_note() const;
  /// Whether A can be read in aligned pieces of 16 bytes along the depth.
  bool has_aligned_left(DType dtype) const;
  /// B as [*batch, column, depth], if it is in memory that way.
  std::optional<Layout> right_lines() const;
  /// The error of a chain of additions grows with its length. So plain multiply-adds sum float32 in
  /// runs of this many terms, as a CPU's BLAS does; 0 if one chain will do.
  int run_depth(DType dtype) const {
    constexpr int kRun = 256;
    return dtype != DType::float32 || (depth.is_constant() && depth.hint() <= kRun) ? 0 : kRun;
  }
  Dim tile_count(int tile_rows, int tile_columns) const {
    return batches * ceil_div(rows, tile_rows) * ceil_div(columns, tile_columns);
  }
};

/// The axes of both, with the offset of the first.
Layout joined(Layout outer, const Layout& inner);
/// As one axis, if its axes allow that.
std::optional<Layout> as_one_axis(const Layout& layout);

inline std::int64_t tiles_in(const Dim& size, std::int64_t tile) {
  return (size.hint() + tile - 1) / tile;
}

}  // namespace roost::gpu
