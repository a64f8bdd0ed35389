// The innermost loop of GEMMs, convolutions and attention.
#pragma once

#include <span>

#include "backends/cpu/block.h"
#include "backends/cpu/expression/index_map.h"
#include "backends/cpu/simd/finish.h"

namespace roost::cpu {

constexpr std::int64_t kPanelPadding = 16;

/// to = finish(left * panel). The left matrix is read where it lies, so it is never packed.
struct PanelGemm {
  /// Where each row of the left matrix starts.
  std::span<const std::byte* const> rows;
  /// The contiguous pieces of each of those rows, as byte offsets and counts of elements.
  std::span<const IndexMap::Run> pieces;
  /// A row for each element of the pieces, readable up to a multiple of kPanelPadding columns.
  Block panel;
  std::int64_t columns = 0;
  Finish finish;
  MutableBlock to;
  /// Memory to bring into the cache meanwhile, such as the next panel.
  std::span<const std::byte> upcoming;
  /// Whether `to` and the addends should be fetched too, while their sums are computed.
  bool result_is_cold = false;
};

using PanelMultiplier = void (*)(const PanelGemm&);

namespace simd {

/// The most columns of float32 that are computed in one pass over the left matrix.
std::int64_t panel_width();
/// The rows that are computed in one pass over the panel.
constexpr std::int64_t kPanelRows = 6;

void multiply_panel(const PanelGemm& job);

}  // namespace simd
}  // namespace roost::cpu
