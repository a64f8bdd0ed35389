// Gathers a strided host tensor into row-major order.
#include <algorithm>
#include <cstring>

#include "tensor/shape.h"
#include "tensor/tensor_state.h"
#include "tensor/transpose_square.h"

namespace roost {
namespace {

/// An axis of the copy, with its steps in bytes.
struct Walk {
  std::int64_t size = 1;
  std::int64_t from_step = 0;
  std::int64_t to_step = 0;
};

/// The two innermost loops. `columns` is the last axis, so it is contiguous in the result.
struct Plane {
  Walk rows;
  Walk columns;
};
using PlaneCopier = void (*)(std::byte* to, const std::byte* from, Plane plane);

void copy_rows(std::byte* to, const std::byte* from, Plane plane) {
  const auto bytes = static_cast<std::size_t>(plane.columns.size * plane.columns.to_step);
  for (std::int64_t row = 0; row < plane.rows.size; ++row) {
    std::memcpy(to + row * plane.rows.to_step, from + row * plane.rows.from_step, bytes);
  }
}

/// A tile reads few enough cache lines that they all stay in L1 while its rows use them up, even
/// when a power-of-two stride maps them to a few sets.
template <std::int64_t ElementSize>
void copy_tiles(std::byte* to, const std::byte* from, Plane plane) {
  constexpr std::int64_t kTileRows = 64;
  constexpr std::int64_t kTileColumns = 16;
  const auto [rows, columns] = plane;
  for (std::int64_t top = 0; top < rows.size; top += kTileRows) {
    const std::int64_t bottom = std::min(top + kTileRows, rows.size);
    for (std::int64_t left = 0; left < columns.size; left += kTileColumns) {
      const std::int64_t width = std::min(kTileColumns, columns.size - left);
      for (std::int64_t row = top; row < bottom; ++row) {
        std::byte* out = to + row * rows.to_step + left * ElementSize;
        const std::byte* in = from + row * rows.from_step + left * columns.from_step;
#pragma GCC unroll 4
        for (std::int64_t column = 0; column < width; ++column) {
          std::memcpy(out + column * ElementSize, in + column * columns.from_step, ElementSize);
        }
      }
    }
  }
}

/// Where rows are contiguous in the source, whole squares move through registers.
template <class Element>
void copy_squares(std::byte* to, const std::byte* from, Plane plane) {
  constexpr std::int64_t kSize = sizeof(Element);
  constexpr std::int64_t kSide = Square<Element>::kSide;
  constexpr std::int64_t kTileSide = 128;
  const auto [rows, columns] = plane;
  const bool contiguous = rows.from_step == kSize;
  const std::int64_t height = contiguous ? rows.size / kSide * kSide : 0;
  const std::int64_t width = columns.size / kSide * kSide;
  for (std::int64_t top = 0; top < height; top += kTileSide) {
    const std::int64_t bottom = std::min(top + kTileSide, height);
    for (std::int64_t left = 0; left < width; left += kTileSide) {
      const std::int64_t right = std::min(left + kTileSide, width);
      Square<Element>::transpose(to + top * rows.to_step + left * kSize, rows.to_step,
                                 from + top * kSize + left * columns.from_step, columns.from_step,
                                 bottom - top, right - left);
    }
  }

  Plane beside = plane;
  beside.rows.size = height;
  beside.columns.size -= width;
  copy_tiles<kSize>(to + width * kSize, from + width * columns.from_step, beside);
  Plane below = plane;
  below.rows.size -= height;
  copy_tiles<kSize>(to + height * rows.to_step, from + height * rows.from_step, below);
}

PlaneCopier copier_for(const Walk& columns) {
  if (columns.from_step == columns.to_step) return copy_rows;
  switch (columns.to_step) {
    case 1: return copy_squares<std::uint8_t>;
    case 2: return copy_squares<std::uint16_t>;
    case 4: return copy_squares<std::uint32_t>;
    case 8: return copy_squares<std::uint64_t>;
    default: return copy_tiles<sizeof(std::string_view)>;
  }
}

void copy_planes(std::byte* to, const std::byte* from, std::span<const Walk> outer,
                 const Plane& plane, PlaneCopier copier) {
  if (outer.empty()) return copier(to, from, plane);
  const Walk& walk = outer.front();
  for (std::int64_t i = 0; i < walk.size; ++i) {
    copy_planes(to + i * walk.to_step, from + i * walk.from_step, outer.subspan(1), plane, copier);
  }
}

std::vector<Walk> walks_of(const TensorState& state) {
  const std::vector<StridedAxis> axes = coalesce(state.shape, state.strides);
  const auto element_size = static_cast<std::int64_t>(size_of(state.dtype));
  std::vector<Walk> walks(axes.size());
  std::int64_t to_step = element_size;
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    walks[axis] = {axes[axis].size, axes[axis].stride * element_size, to_step};
    to_step *= axes[axis].size;
  }
  return walks;
}

}  // namespace

void copy_elements(const Tensor& host_tensor, std::byte* to) {
  const TensorState& state = host_tensor.state();
  if (state.is_dense()) {
    const std::size_t bytes = byte_count(state.dtype, state.shape);
    if (bytes != 0) std::memcpy(to, state.data(), bytes);
    return;
  }
  std::vector<Walk> walks = walks_of(state);
  Plane plane{.columns = walks.back()};
  walks.pop_back();
  if (!walks.empty()) {
    // Rows follow the axis that is closest together in the source, so that lines are read whole.
    const auto rows = std::min_element(
        walks.begin(), walks.end(),
        [](const Walk& a, const Walk& b) { return std::abs(a.from_step) < std::abs(b.from_step); });
    plane.rows = *rows;
    walks.erase(rows);
  }
  copy_planes(to, state.data(), walks, plane, copier_for(plane.columns));
}

}  // namespace roost
