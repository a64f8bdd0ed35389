#include "backends/cpu/kernels/panels.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cpu/simd/panel_gemm.h"
#include "backends/cpu/simd/word_gemm.h"
#include "tensor/device_state.h"

namespace roost::cpu {

std::int64_t PanelLayout::columns(std::int64_t panel) const {
  return std::min(width, extent.columns - panel * width);
}

std::int64_t PanelLayout::pitch(std::int64_t panel) const {
  return std::min(width, round_up(columns(panel), kPanelPadding)) * element_bytes;
}

std::int64_t PanelLayout::offset(const PanelSlice& slice) const {
  const std::int64_t all_panels =
      slice.matrix == 0 ? 0 : (count() - 1) * pitch(0) + pitch(count() - 1);
  return (slice.matrix * all_panels + slice.panel * pitch(0)) * extent.rows +
         slice.first * pitch(slice.panel);
}

std::span<const std::byte> PanelLayout::memory(const std::byte* packed,
                                               const PanelSlice& slice) const {
  if (packed == nullptr) return {};
  return {packed + offset(slice), static_cast<std::size_t>(slice.depth * pitch(slice.panel))};
}

BufferPtr WeightSource::pack(std::string_view form, const PanelLayout& layout,
                             const std::function<void(const Frame&, std::byte*)>& fill) const {
  const std::span<const std::byte> content = constant.bytes();
  const WeightKey key = weight_key(
      content, fmt::format("cpu {} panels of {} in {} x [{}, {}] from {}", form, layout.width,
                           layout.matrices, layout.extent.rows, layout.extent.columns, access));
  const std::int64_t bytes = layout.offset({.matrix = layout.matrices});
  return host_device().state().weight(key, bytes, [&](std::byte* to) {
    std::vector<std::byte*> slots(slot + 1);
    slots.back() = const_cast<std::byte*>(content.data());
    fill({slots}, to);
  });
}

std::int64_t even_panel_width(std::int64_t columns) {
  const std::int64_t widest = simd::panel_width();
  return even_piece(columns, widest, std::min(widest, kPanelPadding));
}

Panels::Panels(Formula formula, Cut cut, const std::byte* packed)
    : formula_(std::move(formula)),
      layout_{.matrices = formula_.extent().rows * formula_.extent().columns /
                          std::max<std::int64_t>(1, cut.extent.rows * cut.extent.columns),
              .extent = {cut.extent.rows / cut.terms, cut.extent.columns},
              .width = cut.width,
              .element_bytes = formula_.element_bytes()},
      order_(cut.order),
      terms_(cut.terms),
      packed_(packed) {}

Tile Panels::tile(const PanelSlice& slice) const {
  Tile tile{slice.first, slice.panel * layout_.width, {slice.depth, layout_.columns(slice.panel)}};
  if (order_ == Order::side_by_side) {
    tile.column += slice.matrix * layout_.extent.columns;
  } else {
    tile.row += slice.matrix * layout_.extent.rows;
  }
  return tile;
}

void Panels::write(const Frame& frame, const PanelSlice& slice, std::byte* to) const {
  const MutableBlock target{to, layout_.pitch(slice.panel)};
  // Stale bits in the padding could be subnormal, and so slow.
  if (layout_.columns(slice.panel) * layout_.element_bytes < target.pitch) {
    std::memset(to, 0, slice.depth * target.pitch);
  }
  if (terms_ > 1) return write_words(frame, tile(slice), target);
  formula_.write(frame, tile(slice), target);
}

void Panels::write_words(const Frame& frame, const Tile& words, MutableBlock to) const {
  constexpr std::int64_t kRowsAtOnce = 16;
  thread_local Scratch scratch;
  for (std::int64_t row = 0; row < words.extent.rows; row += kRowsAtOnce) {
    const Extent part{std::min(kRowsAtOnce, words.extent.rows - row), words.extent.columns};
    const Tile source{(words.row + row) * terms_, words.column, {part.rows * terms_, part.columns}};
    simd::join_into_words(formula_.read(frame, source, scratch), terms_, to.from(row), part);
  }
}

Block Panels::read(const Frame& frame, const PanelSlice& slice, Scratch& scratch) const {
  const std::int64_t pitch = layout_.pitch(slice.panel);
  if (is_packed()) return {packed_ + layout_.offset(slice), pitch};
  if (terms_ == 1 && layout_.columns(slice.panel) * layout_.element_bytes == pitch) {
    // Rows that are far apart compete for a few sets of the cache.
    constexpr std::int64_t kWidestPitch = 512;
    const std::optional<Block> view = formula_.view(frame, tile(slice));
    if (view && view->pitch <= std::max(kWidestPitch, pitch)) return *view;
  }
  std::byte* to = scratch.reserve(slice.depth * pitch);
  write(frame, slice, to);
  return {to, pitch};
}

BufferPtr Panels::pack(const WeightSource& source) const {
  const std::int64_t count = layout_.count();
  return source.pack("plain", layout_, [&](const Frame& frame, std::byte* to) {
    parallel_for(source.threads, layout_.matrices * count, [&](std::int64_t task) {
      const PanelSlice slice{task / count, task % count, 0, layout_.extent.rows};
      write(frame, slice, to + layout_.offset(slice));
    });
  });
}

}  // namespace roost::cpu
