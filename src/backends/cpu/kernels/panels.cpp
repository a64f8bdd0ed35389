#include "backends/cpu/kernels/panels.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cpu/simd/panel_product.h"
#include "tensor/device_state.h"

namespace roost::cpu {

Panels::Panels(Formula formula, Layout layout, const std::byte* packed)
    : formula_(std::move(formula)), layout_(layout), packed_(packed) {}

std::int64_t Panels::columns(std::int64_t panel) const {
  return std::min(layout_.width, layout_.extent.columns - panel * layout_.width);
}

std::int64_t Panels::pitch(std::int64_t panel) const {
  return std::min(layout_.width, round_up(columns(panel), kPanelPadding)) *
         formula_.element_bytes();
}

std::int64_t Panels::offset(const PanelSlice& slice) const {
  const std::int64_t all_panels = (count() - 1) * pitch(0) + pitch(count() - 1);
  return (slice.matrix * all_panels + slice.panel * pitch(0)) * layout_.extent.rows +
         slice.first * pitch(slice.panel);
}

Tile Panels::tile(const PanelSlice& slice) const {
  Tile tile{slice.first, slice.panel * layout_.width, {slice.depth, columns(slice.panel)}};
  if (layout_.side_by_side) {
    tile.column += slice.matrix * layout_.extent.columns;
  } else {
    tile.row += slice.matrix * layout_.extent.rows;
  }
  return tile;
}

void Panels::write(const Frame& frame, const PanelSlice& slice, std::byte* to) const {
  const Target target{to, pitch(slice.panel)};
  // Stale bits in the padding could be subnormal, and so slow.
  if (columns(slice.panel) * formula_.element_bytes() < target.pitch) {
    std::memset(to, 0, slice.depth * target.pitch);
  }
  formula_.write(frame, tile(slice), target);
}

std::span<const std::byte> Panels::packed(const PanelSlice& slice) const {
  if (!is_packed()) return {};
  return {packed_ + offset(slice), static_cast<std::size_t>(slice.depth * pitch(slice.panel))};
}

Block Panels::read(const Frame& frame, const PanelSlice& slice, Scratch& scratch) const {
  const std::int64_t row_bytes = pitch(slice.panel);
  if (is_packed()) return {packed_ + offset(slice), row_bytes};
  if (columns(slice.panel) * formula_.element_bytes() == row_bytes) {
    // Rows that are far apart compete for a few sets of the cache.
    constexpr std::int64_t kWidestPitch = 512;
    const std::optional<Block> view = formula_.view(frame, tile(slice));
    if (view && view->pitch <= std::max(kWidestPitch, row_bytes)) return *view;
  }
  std::byte* to = scratch.reserve(slice.depth * row_bytes);
  write(frame, slice, to);
  return {to, row_bytes};
}

BufferPtr Panels::pack(const Tensor& constant, const std::string& access, int threads) const {
  const Extent all = formula_.extent();
  const Extent one = layout_.extent;
  const std::int64_t matrices = all.rows * all.columns / (one.rows * one.columns);
  const std::span<const std::byte> content = constant.bytes();
  const WeightKey key =
      weight_key(content, fmt::format("cpu panels of {} in {} x [{}, {}] from {}", layout_.width,
                                      matrices, one.rows, one.columns, access));
  return host_device().state().weight(key, offset({.matrix = matrices}), [&](std::byte* to) {
    std::vector<std::byte*> slots(formula_.accesses().front().slot + 1);
    slots.back() = const_cast<std::byte*>(content.data());
    parallel_for(threads, matrices * count(), [&](std::int64_t task) {
      const PanelSlice slice{.matrix = task / count(), .panel = task % count(), .depth = one.rows};
      write({slots}, slice, to + offset(slice));
    });
  });
}

}  // namespace roost::cpu
